"""The functions that a generated C header declares, for a native module's bindings."""

import re
from typing import NamedTuple

from ....trainer.common.errors import KilofitError

# By C type, the conversions that templates/native/bindings.c.j2 defines.
PARAMETER_KINDS = {
    "const model_input *": "input",
    "model_state *": "state",
    "const model_state *": "state",
    "model_learning_state *": "learned",
    "const model_learning_state *": "learned",
    "int": "label",
    "uint8_t *": "scores",
}
RESULT_KINDS = {
    "void": "none",
    "int": "index",
    "int32_t": "integer",
    "float": "float",
    "model_result": "result",
}
# A module has these in Python: they handle text or storage, or only read a learning state's bytes.
PYTHON_FUNCTIONS = (
    *("label", "add_class", "get_learned_label", "get_example_count", "get_class_count"),
    *("load_learned", "save_learned"),
)
# The module's Python function of the same name checks or creates their arguments.
WRAPPED_FUNCTIONS = "init", "reset_learned", "learn", "forget_class"
_PROTOTYPE = re.compile(r"^(\w[\w *]*?) ?\bmodel_(\w+)\(([^()]*)\);", re.MULTILINE)


class UnsupportedTypeError(KilofitError):
    """A function of the C API has a type that a native module cannot convert."""


class Function(NamedTuple):
    # Without the prefix.
    name: str
    parameter_kinds: list[str]
    result_kind: str

    @property
    def python_name(self) -> str:
        return f"_{self.name}" if self.name in WRAPPED_FUNCTIONS else self.name


def parse_functions(header: str) -> list[Function]:
    """Return the functions of model.h, except PYTHON_FUNCTIONS."""
    functions = []
    for result_type, name, parameters in _PROTOTYPE.findall(header):
        if name not in PYTHON_FUNCTIONS:
            types = [re.sub(r" ?\w+$", "", text.strip()) for text in parameters.split(",")]
            kinds = [_get_kind(PARAMETER_KINDS, c_type, name) for c_type in types]
            functions.append(Function(name, kinds, _get_kind(RESULT_KINDS, result_type, name)))
    return functions


def _get_kind(kinds: dict[str, str], c_type: str, function_name: str) -> str:
    if c_type not in kinds:
        raise UnsupportedTypeError(
            f"A native module cannot pass the `{c_type}` of this model's {function_name}()."
        )
    return kinds[c_type]
