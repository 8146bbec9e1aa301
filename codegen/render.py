"""The Jinja environment, and the filters that escape users' text in generated code."""

import re
from functools import cache
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

import jinja2

from ..trainer.common.formatting import escape_unprintable
from ..trainer.model.fixed_point import EXP2_TABLE
from ..trainer.model.target import UNKNOWN_FIXED
from .storage import SLOT_OVERHEAD, encode_storage_tag


def escape_comment(text: str) -> str:
    """Return text that cannot end or nest a comment, join lines or form a trigraph."""
    text = escape_unprintable(text if len(text) <= 200 else text[:197] + "...")
    if "*" not in text and "??" not in text:
        return text
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def format_c_string(text: str) -> str:
    """Return a C literal of text's UTF-8 bytes, independent of the compiler's character set."""
    unescaped = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in unescaped else f"\\{b:03o}" for b in text.encode()) + '"'


@cache
def get_kilofit_version() -> str:
    return version("kilofit")


# The template "c/model.c.j2" is the file backends/c/templates/model.c.j2.
_LOADERS = {
    directory.parent.name: jinja2.FileSystemLoader(directory)
    for directory in Path(__file__).parent.glob("backends/*/templates")
}
ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PrefixLoader(_LOADERS),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
ENVIRONMENT.filters.update(comment=escape_comment, c_string=format_c_string)
ENVIRONMENT.globals.update(EXP2_TABLE=EXP2_TABLE, UNKNOWN_FIXED=UNKNOWN_FIXED)
ENVIRONMENT.globals.update(SLOT_OVERHEAD=SLOT_OVERHEAD, encode_storage_tag=encode_storage_tag)
ENVIRONMENT.globals.update(get_kilofit_version=get_kilofit_version)


def render(template: str, **values: Any) -> str:
    return ENVIRONMENT.get_template(template).render(values)
