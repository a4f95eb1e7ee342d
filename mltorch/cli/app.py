"""The commands. Each imports the library only when it runs."""

import glob
import io
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mltorch.cli import errors, models, options
from mltorch.cli.options import DATA, DATASET_OPTIONS, METHOD_NAMES, with_reading
from mltorch.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mltorch {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Multi-label classification on CPU or CUDA. Try: mltorch compare synthetic"""


@app.command()
@with_reading(DATASET_OPTIONS)
def info(
    data: Annotated[str, Argument(help=f"{DATA} Or a model file.")],
    plots: Annotated[
        Path | None, Option(help="Write plots of label frequency and co-occurrence here.", metavar="DIR")
    ] = None,
    trees: Annotated[bool, Option("--trees", help="Print the trees of a br or mlc45 model.")] = False,
    trust: options.Trust = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Describe a dataset or a saved model."""
    if options.is_model_file(data):
        from mltorch.cli import model_display

        for name in [*(reading.keys() - {"encoder"}), *["plots"] * bool(plots)]:
            raise ValueError(f"--{name.replace('_', '-')} is for a dataset, and {data} is a model.")
        return (model_display.show_trees if trees else model_display.show_model)(
            data, trust or (), reading.get("encoder")
        )
    if trees or trust:
        raise ValueError(f"--trees and --trust are for a model, and {data} is none.")
    from mltorch.cli import display
    from mltorch.datasets import DataWarning, load

    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they are shown below
        dataset = load(data, **reading)
    display.show_dataset(dataset)
    if plots:
        from mltorch.datasets.plots import save_plots

        display.show_written(save_plots(dataset, plots))


@app.command()
@with_reading(DATASET_OPTIONS)
def compare(
    data: Annotated[list[str], Argument(help=f"{DATA} Give several for a study across datasets.")],
    methods: Annotated[
        str | None,
        Option(
            help=f"As in 'br,rakel:k=4,mlknn:k=5|10', or import paths. Of: {METHOD_NAMES}. "
            "The default is default,br,lp,cc,mlknn.",
            metavar="LIST",
        ),
    ] = None,
    base: options.Base = None,
    split: Annotated[
        str | None,
        Option(
            help="weka, shuffled or stratified. The default is weka, with a row's copies in one fold.", metavar="NAME"
        ),
    ] = None,
    folds: Annotated[int, Option(help="Of the cross-validation.", metavar="N")] = 10,
    repeats: Annotated[int, Option(help="Of the cross-validation, with new folds.", metavar="N")] = 1,
    test: Annotated[
        list[str] | None, Option(help="A test file in place of folds, once per dataset.", metavar="FILE")
    ] = None,
    test_size: Annotated[
        float | None, Option(help="In place of folds, hold out this share in one stratified split.", metavar="SHARE")
    ] = None,
    metrics: Annotated[
        str | None,
        Option(
            help="Names, import paths of your own functions, or 'all'. The default is the papers' nine.", metavar="LIST"
        ),
    ] = None,
    ties: options.Ties = "worst",
    zero_division: options.ZeroDivision = None,
    baseline: Annotated[
        str | None, Option(help="Mark significant differences from this method.", metavar="METHOD")
    ] = None,
    post_hoc: Annotated[str, Option(help="Across datasets: nemenyi or wilcoxon-holm.", metavar="TEST")] = "nemenyi",
    out: Annotated[
        Path | None, Option(help="Store each fold here, resume from it, and write all reports.", metavar="DIR")
    ] = None,
    export: Annotated[
        list[Path] | None, Option(help="Write a .csv, .json, .md, .tex or .html file.", metavar="FILE")
    ] = None,
    overwrite: models.Overwrite = False,
    seed: options.Seed = 1,
    device: options.Device = "auto",
    jobs: options.Jobs = -1,
    parallel_folds: Annotated[int, Option(help="Run this many folds at once, in processes.", metavar="N")] = 1,
    scheduler: options.Scheduler = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Cross-validate methods on the same folds, and test their differences."""
    from mltorch.cli import study_display
    from mltorch.datasets import load
    from mltorch.evaluation import report, significance, store, study
    from mltorch.output.files import check_output
    from mltorch.runtime.checks import check_choice

    # Whatever can be wrong is checked before the work, not after it.
    estimators = study.name_methods(methods or study.DEFAULT_METHODS, base)
    check_choice("--post-hoc", post_hoc, significance.POST_HOC)
    check_choice("--baseline", baseline or next(iter(estimators), None), estimators)
    data = [found for each in data for found in _expand(each)]
    if test and (len(test) != len(data) or baseline):
        raise ValueError("--test is needed once for each dataset, and leaves no folds for the t-test of --baseline.")
    if test_size is not None and baseline and repeats == 1:
        raise ValueError("--test-size leaves one split, and the t-test of --baseline needs several. Add --repeats.")
    datasets = [load(each, **reading) for each in data]
    test_options = {name: value for name, value in reading.items() if name not in ("groups", "time")}
    tests = [load(each, like=own, **test_options) for each, own in zip(test or (), datasets, strict=False)]
    outputs = [*(export or ()), *(out / name for name in report.REPORT_FILES if out)]
    with store.Store(out).claimed() if out else nullcontext():  # until the reports are written
        # The results.csv of a study that is resumed belongs to that study.
        resumed_csv = out / "results.csv" if out and store.Store(out).index.exists() else None
        for path in outputs:
            check_output(path, [file for each in datasets + tests for file in each.files])
            report.check_export_path(path, overwrite or path == resumed_csv)
        results = study.compare(
            datasets,
            estimators if methods or base or baseline else None,
            cv=split,
            folds=folds,
            repeats=repeats,
            test=tests or None,
            test_size=test_size,
            metrics=options.read_metrics(metrics),
            ties=ties,
            zero_division=zero_division,
            seed=seed,
            device=device,
            n_jobs=jobs,
            parallel_folds=parallel_folds,
            scheduler=scheduler,
            out=out,
            progress=True,
        )
        study_display.show_study(results, baseline, post_hoc)
        for path in outputs:
            report.export(results, path, baseline=baseline, post_hoc=post_hoc, overwrite=True)
    study_display.finish(results, outputs)


def _expand(name: str) -> list[str]:
    """The files that a pattern stands for, since Windows's shells leave that to the program."""
    return [name] if Path(name).exists() else sorted(glob.glob(name)) or [name]  # noqa: PTH207


@app.command()
def reproduce(
    paper: Annotated[str, Argument(help="mcml (Guo and Fan) or domains (Tidake and Sane).")],
    datasets: Annotated[str | None, Option(help="Only these of the paper's datasets.", metavar="LIST")] = None,
    methods: Annotated[str | None, Option(help="Only these of the paper's methods.", metavar="LIST")] = None,
    data_dir: options.DataDir = None,
    out: Annotated[
        Path | None,
        Option(
            help="Store each fold here and resume from it. Charts go here too, or else to domains-charts.",
            metavar="DIR",
        ),
    ] = None,
    seed: options.Seed = 1,
    device: options.Device = "auto",
    jobs: options.Jobs = -1,
    scheduler: options.Scheduler = None,
) -> None:
    """Run a paper's experiment with its datasets, settings and folds."""
    from mltorch.cli import study_display
    from mltorch.evaluation import papers

    done = papers.reproduce(
        paper.lower(),
        datasets=datasets,
        methods=methods,
        data_dir=data_dir,
        out=out,
        seed=seed,
        device=device,
        n_jobs=jobs,
        scheduler=scheduler,
        progress=True,
    )
    study_display.show_reproduction(paper.lower(), done)
    study_display.finish(done.results, done.save_charts(out or "domains-charts") if paper.lower() == "domains" else [])


for _command in (models.train, models.predict, models.evaluate, models.tune):
    app.command()(_command)


@app.command()
def doctor(rows: Annotated[int, Option(help="Of the generated data that it runs on.", metavar="N")] = 12_000) -> None:
    """Show versions and devices, and check each device's answers and speed against the CPU's."""
    from mltorch.cli import display
    from mltorch.evaluation.doctor import check_devices, find_devices, versions

    found = find_devices()
    display.show_table(["", ""], [(f"{name} ", text) for name, text in [*versions().items(), *found.items()]], 2)
    with display.errors.status("Checking, for about a minute"):
        checks = list(check_devices(list(found), rows))
    display.show_checks(checks)
    if any(check.fault for check in checks):
        raise typer.Exit(1)


for _registered in app.registered_commands:
    _registered.cls = options.RepeatedOptionsCommand


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with errors.prompt_interrupts(), errors.reported():
        app(windows_expand_args=False)  # a pattern such as tag_* names columns, and not files
