"""The commands that make and use a model file. Each imports the library only when it runs."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mltorch.cli import options
from mltorch.cli.options import DATA, DATASET_OPTIONS, FILE_OPTIONS, LABELLED_OPTIONS, METHOD_NAMES, with_reading

_Labelled = Annotated[
    str, Argument(help="Labelled rows that the model was not trained on. The labels are found by name.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output file that exists.")]


@with_reading(DATASET_OPTIONS)
def train(
    data: Annotated[str, Argument(help=DATA)],
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.", metavar="FILE")],
    method: Annotated[str, Option(help=f"As in rakel:k=4. One of: {METHOD_NAMES}.", metavar="NAME")] = "default",
    base: options.Base = None,
    tune_for: Annotated[
        str | None,
        Option(help="Tune the decisions for this metric. The default method's is micro_f1.", metavar="METRIC"),
    ] = None,
    seed: options.Seed = 1,
    device: options.Device = "auto",
    jobs: options.Jobs = -1,
    *,
    reading: dict[str, Any],
) -> None:
    """Fit a method on all of a dataset, and save the model."""
    from mltorch.cli import display
    from mltorch.core.cloning import is_ours, weight_options
    from mltorch.datasets import load
    from mltorch.methods.specs import check_base, configure, make_method
    from mltorch.output.files import check_output
    from mltorch.output.progress import progress
    from mltorch.persistence.files import check_model_path, check_storable, save_model

    method += f"{',' if '=' in method else ':'}tune_for={tune_for}" if tune_for else ""
    model = configure(make_method(method, base), seed=seed, device=device, n_jobs=jobs)
    if not is_ours(model):
        raise ValueError("Only mltorch's estimators and their subclasses can be saved. Others can be compared.")
    check_base(base, [model])
    check_storable(model)
    dataset = load(data, **reading)
    check_output(out, dataset.files)
    check_model_path(out)
    with progress("Training", 1):
        group_options = {} if dataset.groups is None else {"groups": dataset.groups}
        model.fit(dataset.X, dataset.get_label_values(), **weight_options(model, dataset.weights), **group_options)
    save_model(model, out)
    display.say(f"Fitted {type(model).__name__} on {dataset.shape_in_words()}.")
    for line in model.summary().splitlines():
        display.say(line)
    display.show_written([out])


@with_reading(FILE_OPTIONS)
def predict(
    model: options.Model,
    data: Annotated[Path, Argument(help="The rows to predict. Columns are matched by name; others are ignored.")],
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            help="A .csv, .jsonl or .parquet file. The default is CSV on standard output.",
            metavar="FILE",
        ),
    ] = None,
    overwrite: Overwrite = False,
    id_column: options.Ids = None,
    top_k: options.TopK = None,
    threshold: options.Threshold = None,
    scores: Annotated[
        bool,
        Option("--scores", help="Write a column of scores for each label, unless --top-k or the like chooses labels."),
    ] = False,
    with_scores: Annotated[
        bool, Option("--with-scores", help="Write the names from the best, with their scores, as --top-k does.")
    ] = False,
    explain: Annotated[bool, Option("--explain", help="Add the columns or words that most moved each label.")] = False,
    reasons: Annotated[int, Option(help="How many of those for each label.", metavar="N")] = 3,
    trust: options.Trust = None,
    encoder: options.Encoder = None,
    device: options.Device = "auto",
    jobs: options.Jobs = -1,
    *,
    reading: dict[str, Any],
) -> None:
    """Predict the labels of a file's rows with a saved model."""
    from mltorch.cli import display
    from mltorch.persistence.predictions import predict_file

    n_rows = predict_file(
        model,
        data,
        out or sys.stdout,
        overwrite=overwrite,
        id_column=id_column,
        scores=scores,
        top_k=top_k,
        threshold=threshold,
        with_scores=with_scores,
        explain=explain,
        n_features=reasons,
        trusted=trust or (),
        encoder=encoder,
        device=device,
        n_jobs=jobs,
        **reading,
    )
    if out:
        display.say(f"Wrote {n_rows:,} rows to {out}")


@with_reading(LABELLED_OPTIONS)
def evaluate(
    model: options.Model,
    data: _Labelled,
    export: Annotated[
        list[Path] | None, Option(help="Write the .html report, .json, or a .csv of the labels.", metavar="FILE")
    ] = None,
    overwrite: Overwrite = False,
    metrics: Annotated[str | None, Option(help="Names, or 'all'.", metavar="LIST")] = None,
    top_k: options.TopK = None,
    threshold: options.Threshold = None,
    ignore_new_labels: Annotated[
        bool, Option("--ignore-new-labels", help="Do not count the labels that the model never saw as misses.")
    ] = False,
    id_column: Annotated[
        list[str] | None, Option("--id", help="Name the report's rows by this column.", metavar="COLUMN")
    ] = None,
    ties: options.Ties = "worst",
    zero_division: options.ZeroDivision = None,
    seed: options.Seed = 1,
    trust: options.Trust = None,
    encoder: options.Encoder = None,
    device: options.Device = "auto",
    jobs: options.Jobs = -1,
    *,
    reading: dict[str, Any],
) -> None:
    """Score a saved model on a labelled file."""
    from mltorch.cli import display, model_display
    from mltorch.inspection.evaluation import evaluate_model
    from mltorch.inspection.report import check_export_path

    endings = [check_export_path(path, [model, Path(data)], overwrite) for path in export or ()]
    found = evaluate_model(
        model,
        data,
        metrics=options.read_metrics(metrics),
        top_k=top_k,
        threshold=threshold,
        ignore_new_labels=ignore_new_labels,
        details=".html" in endings,
        id_column=id_column,
        ties=ties,
        zero_division=zero_division,
        seed=seed,
        trusted=trust or (),
        encoder=encoder,
        device=device,
        n_jobs=jobs,
        **reading,
    )
    model_display.show_evaluation(found)
    for path in export or ():
        found.export(path, overwrite=overwrite)
    display.show_written(export or ())


@with_reading(LABELLED_OPTIONS)
def tune(
    model: options.Model,
    data: _Labelled,
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.", metavar="FILE")],
    tune_for: Annotated[
        str | None, Option(help="A metric of label sets. The default is micro_f1.", metavar="METRIC")
    ] = None,
    precision: Annotated[
        float | None, Option(help="Instead, the share of a label's predictions that must be right.", metavar="P")
    ] = None,
    recall: Annotated[
        float | None, Option(help="Instead, the share of a label's rows that must be found.", metavar="R")
    ] = None,
    strategy: Annotated[str | None, Option(help="global, per_label, cardinality or top_k.", metavar="NAME")] = None,
    trust: options.Trust = None,
    encoder: options.Encoder = None,
    device: options.Device = "auto",
    jobs: options.Jobs = -1,
    *,
    reading: dict[str, Any],
) -> None:
    """Tune a saved model's thresholds on a validation file, for a metric or a required precision or recall."""
    from mltorch.cli import display
    from mltorch.inspection.tuning import tune_model
    from mltorch.output.files import check_output
    from mltorch.persistence.files import check_model_path, save_model

    check_output(out, [model, data])
    check_model_path(out)
    tuned = tune_model(
        model,
        data,
        tune_for=tune_for,
        precision=precision,
        recall=recall,
        strategy=strategy,
        trusted=trust or (),
        encoder=encoder,
        device=device,
        n_jobs=jobs,
        **reading,
    )
    save_model(tuned, out)
    for line in tuned._describe_tuning():
        display.say(line)
    display.show_written([out])
