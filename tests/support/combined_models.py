"""Many models in one translation unit, which is far quicker to build than one program each."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.codegen.render import ENVIRONMENT
from kilofit.trainer.model.model import Model
from support.differential import INPUT_TYPES, OPTIMIZE_MODES, Case
from support.native import encode_rows
from support.random_models import KERNELS, generate_random_rows
from support.random_regressors import REGRESSION_KERNELS, RegressionCase
from support.random_windows import FEATURE_MAKERS, make_random_windowed_model
from support.stored_models import STORED_MODELS, load_stored_results

OPTION_PAIRS = list(product(INPUT_TYPES, OPTIMIZE_MODES))
# model_predict passes a row to one model, and returns a hash of all its results, or -1 if the row
# completes no window.
DISPATCHER = """
{% for name in programs %}
#include "{{ name }}.inc"
{% endfor %}
typedef struct { uint16_t model_index, is_first, is_last, padding; float x[1]; } model_call;
static uint32_t mix(uint32_t hash, uint32_t value) { return (hash * 31u + value) & 0x7FFFFFFFu; }
int model_predict(const model_call *call)
{
    uint32_t hash = 0;
    switch (call->model_index) {
{% for name, (model, _, _) in programs.items() %}
    case {{ loop.index0 }}: {
        const {{ name }}_input *x = (const {{ name }}_input *)(const void *)call->x;
{% set input = "&state" if model.window else "x" %}
{% if model.window %}
        static {{ name }}_state state;
        if (call->is_first) {{ name }}_init(&state);
        int label = {{ name }}_push(&state, x);
{% if model.window.whole %}
        if (call->is_last) label = {{ name }}_finish(&state);
{% endif %}
        if (label < 0) return -1;
{% endif %}
{% if model.target %}
        const union { float value; uint32_t bits; } result = { {{ name }}_predict({{ input }}) };
        return (int)mix(mix(hash, (uint32_t){{ name }}_predict_fixed({{ input }})), result.bits);
{% else %}
        const {{ name }}_result result = {{ name }}_classify({{ input }});
        uint8_t scores[{{ model.labels | length }}];
        {{ name }}_predict_scores({{ input }}, scores);
        hash = mix(mix(hash, (uint32_t){{ "label" if model.window else name ~ "_predict(x)" }}), result.label);
        hash = mix(mix(hash, result.confidence), (uint32_t)result.score);
        for (unsigned i = 0; i < sizeof scores; i++) hash = mix(hash, scores[i]);
        return (int)hash;
{% endif %}
    }
{% endfor %}
    }
    return -2;
}
"""  # noqa: E501


class Program(NamedTuple):
    model: Model
    options: EmitOptions
    rows: np.ndarray


@cache
def make_kernel_programs(variant):
    """Return a random model of each kernel. Variants 0 to 3 give it each pair of options."""
    kernels = [*product([Case], KERNELS), *product([RegressionCase], REGRESSION_KERNELS)]
    programs = []
    for index, (case_class, kernel) in enumerate(kernels):
        input_type, optimize = OPTION_PAIRS[(index + variant) % len(OPTION_PAIRS)]
        case = case_class("combined", kernel, "plain", input_type, optimize, 0)
        model = case.make_model(small=True)
        options = EmitOptions("c", f"{kernel}{index}v{variant}", optimize, input_type)
        programs.append(Program(model, options, generate_random_rows(model, 0, 30, input_type)))
    return programs


@cache
def make_family_programs():
    """Return a random model of each window feature family, sliding and whole, without rows."""
    return [
        Program(
            make_random_windowed_model(0, [family], whole, small=True),
            EmitOptions(name=f"{family}{whole:d}"),
            np.empty((0, 0)),
        )
        for family, whole in product(FEATURE_MAKERS, (False, True))
    ]


@cache
def load_stored_programs():
    """Return each stored model. They alternate between the optimize modes."""
    return [
        Program(
            Model.load(path),
            EmitOptions(name=f"stored_{name}", optimize=OPTIMIZE_MODES[index % 2]),
            load_stored_results(name)[0],
        )
        for index, (name, path) in enumerate(STORED_MODELS.items())
    ]


def emit_combined_sources(programs):
    """Return model.c, which includes each model's source as NAME.inc, and the files it includes."""
    by_name = {program.options.name: program for program in programs}
    sources = {"model.c": ENVIRONMENT.from_string(DISPATCHER).render(programs=by_name)}
    for name, (model, options, _) in by_name.items():
        files = emit_sources(model, options)
        sources |= {f"{name}.h": files[f"{name}.h"], f"{name}.inc": files[f"{name}.c"]}
    return sources


def encode_calls(programs):
    """Return the bytes of one model_call per row of each program, with shape (calls, size)."""
    row_size = 4 * max(program.rows.shape[1] for program in programs)
    calls = [
        np.array([model_index, index == 0, index == len(rows) - 1, 0], "<u2").tobytes()
        + encode_rows(row, options).ljust(row_size, b"\0")
        for model_index, (_, options, rows) in enumerate(programs)
        for index, row in enumerate(rows)
    ]
    return np.frombuffer(b"".join(calls), np.uint8).reshape(len(calls), -1)


def compute_host_hashes(model, rows):
    """Return the dispatcher's expected result for each of `rows`."""
    features, window = model.extract_features(rows), model.window
    if model.target:
        _, fixed, values = model.predict_values(features)
        columns = [fixed, values.view(np.int32)]
    else:
        predictions = model.classify(features)
        columns = [predictions.classes, *predictions, *model.predict_scores(features).T]
    hashes, result_rows = np.full(len(rows), -1), slice(None)
    if window:
        result_rows = slice(-1, None) if window.whole else slice(window.size - 1, None, window.hop)
    assert len(features), "The rows complete no window."
    hashes[result_rows] = 0
    for column in columns:
        hashes[result_rows] = (hashes[result_rows] * 31 + column.astype(np.int64)) % 2**31
    return hashes


def find_mismatched_models(programs, results):
    """Return the names of the programs whose part of the dispatcher's `results` is wrong."""
    parts = np.split(results, np.cumsum([len(program.rows) for program in programs])[:-1])
    return [
        options.name
        for (model, options, rows), part in zip(programs, parts, strict=True)
        if not np.array_equal(part, compute_host_hashes(model, rows))
    ]


def write_text_files(sources, directory):
    for file_name, text in sources.items():
        (directory / file_name).write_text(text, encoding="utf-8")
