"""Import of other libraries' model files. The content decides the format, and none is executed."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.errors import KilofitError, require
from ..common.limits import MAX_MODEL_BYTES
from ..data.frames import find_int16_columns
from ..model.model import Model
from ..model.schema import Schema
from ..reading import ReadOptions, read_inputs
from ..reading.inputs import Inputs
from ..reading.loader import load_tables
from .boosted_trees.lightgbm_format import restore_spaces
from .boosted_trees.model_files import BoostedTreesFile, detect_library
from .onnx import OnnxFile

# The first bytes of a pickle of protocol 2 to 5, and of joblib's zlib and gzip files.
_PICKLE_PREFIXES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"\x78", b"\x1f\x8b")
# The protobuf tag of an ONNX model's first field, ir_version.
_ONNX_PREFIX = b"\x08"


class ImportResult(NamedTuple):
    model: Model
    # The rows on which `model.settings["agreement"]` was measured, if there were any.
    inputs: Inputs | None


def import_model_file(
    path: Path, data: Sequence[Path] = (), options: ReadOptions | None = None
) -> ImportResult:
    """Return the model in the XGBoost, LightGBM or ONNX file `path`, checked on `data`."""
    try:
        source = _parse_content(_read_content(path), path.parent)
    except KilofitError as error:
        raise _make_import_error(path, error) from error
    inputs = _read_rows(data, source.schema, options or ReadOptions()) if data else None
    try:
        return ImportResult(source.convert_model(inputs and inputs.x), inputs)
    except KilofitError as error:
        raise _make_import_error(path, error) from error


def _parse_content(content: bytes, directory: Path) -> BoostedTreesFile | OnnxFile:
    if library := detect_library(content):
        return BoostedTreesFile(content, library)
    require(
        content.startswith(_ONNX_PREFIX),
        "it is not an XGBoost model in JSON or UBJSON, a LightGBM model in text, or an ONNX model. "
        "Write one with the library's save_model, or export one",
    )
    return OnnxFile(content, directory)


def _make_import_error(path: Path, cause: KilofitError) -> KilofitError:
    return KilofitError(f"{path} cannot be imported: {str(cause).removesuffix('.')}.")


def _read_content(path: Path) -> bytes:
    try:
        size = path.stat().st_size
        require(size <= MAX_MODEL_BYTES, f"it has {size:,} bytes; the limit is {MAX_MODEL_BYTES:,}")
        content = path.read_bytes()
    except OSError as error:
        raise KilofitError(str(error.strerror)) from error
    require(
        not content.startswith(_PICKLE_PREFIXES),
        "it is a pickle or a compressed file. kilofit never unpickles, since that can run code. "
        "If you trust the file, load it in Python and call kilofit.trainer.from_sklearn",
    )
    return content


def _read_rows(data: Sequence[Path], schema: Schema, options: ReadOptions) -> Inputs:
    """Return the rows of `data`, and record in `schema` their column names and int16 columns."""
    tables, _ = load_tables(data, options, schema, for_prediction=True)
    restore_spaces(schema, list(tables[0].cells.columns))
    inputs = read_inputs(data, schema, options)
    for feature, is_int16 in zip(schema.features, find_int16_columns(inputs.x), strict=True):
        feature.int16 = is_int16
    return inputs
