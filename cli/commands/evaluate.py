"""kilofit evaluate"""

from ..console import print_json, print_status
from ..options.common import Json, ModelFile
from ..options.groups import expand_option_groups
from ..options.reading import DataFiles, LabelOptions
lazy from ...trainer.data.recordings import extract_windows
lazy from ...trainer.explain.metrics import format_metrics
lazy from ...trainer.metrics import evaluate_model
lazy from ...trainer.model.model import Model
lazy from ...trainer.reading import read_labelled


@expand_option_groups
def evaluate(
    model_file: ModelFile, data: DataFiles, *, reading: LabelOptions, json: Json = False
) -> None:
    """Score a model on labelled rows: accuracy and confusion matrix, or R², MAE and RMSE.

    An anomaly detector gets its AUC, precision, recall and false-positive rate.
    """

    model = Model.load(model_file)
    labelled = read_labelled(
        data, model.io_schema, reading.to_read_options(model.task), model.layout
    )
    print_status("\n".join(labelled.notes))
    dataset = labelled.data
    if model.window:
        dataset = extract_windows(
            dataset, model.window, model.schema.features, labelled.segment_ids, print_status
        )
    metrics = evaluate_model(model, dataset)
    if json:
        print_json(metrics.to_dict())
    else:
        print(*format_metrics(metrics), sep="\n")
