"""The hashes that identify a model to the host and in a device's storage."""

import hashlib
import sys

import msgspec

from ..trainer.model.model import Model
from .options import EmitOptions


def compute_fingerprint(model: Model, options: EmitOptions) -> int:
    """Return a 32-bit hash of the model's tables and of the options that change its code."""
    canonical = msgspec.structs.replace(
        model,
        settings={},
        layout=None,
        signals=None,
        validation=None,
        # msgspec omits a default only if it is the same object, and parsed options are not.
        optimize=sys.intern(options.optimize),
        input=sys.intern(options.input),
    )
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(canonical)).digest()[:4])


def compute_storage_fingerprint(model: Model) -> int:
    """Return the fingerprint of a saved learning state, which is valid under all emit options."""
    return compute_fingerprint(model, EmitOptions())
