"""Options that several commands share. Nothing here imports a heavy library, so that --help is quick."""

import inspect
import zipfile
from collections.abc import Callable
from copy import copy
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from mltorch.methods.registry import METHODS

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.", metavar="NAME")]
Jobs = Annotated[int, Option("--jobs", help="Threads; -1 is all cores.", metavar="N")]
Seed = Annotated[int, Option(help="Fixes everything that is random.", metavar="N")]
Base = Annotated[
    str | None, Option(help="Base learner: c45 (the default), cart, logistic, svm, nb or forest.", metavar="NAME")
]
Scheduler = Annotated[str | None, Option(help="Run the folds on this Dask cluster.", metavar="ADDRESS")]
DataDir = Annotated[
    Path | None, Option(help="Holds the public datasets as NAME/NAME.arff (or set MLTORCH_DATA).", metavar="DIR")
]
Ties = Annotated[str, Option(help="Among equal scores: worst, average or mulan.", metavar="RULE")]
ZeroDivision = Annotated[
    int | None, Option(help="0/0 as in scikit-learn (0) or Mulan (1). By default macro means skip it.", metavar="N")
]
Model = Annotated[Path, Argument(help="A model file from mltorch train.")]
Ids = Annotated[
    list[str] | None, Option("--id", help="Carry this column through. It may be repeated.", metavar="COLUMN")
]
TopK = Annotated[int | None, Option(help="Give each row its K best labels.", metavar="K")]
Threshold = Annotated[float | None, Option(help="Give the labels that score at least this.", metavar="T")]
Trust = Annotated[
    list[str] | None, Option(help="A class of your own in the model, as module.Class. It is imported.", metavar="NAME")
]
Encoder = Annotated[
    str | None, Option(help="The model's encoder, to allow its download, or a directory that holds it.", metavar="NAME")
]
DATA = "A data file, a public dataset such as yeast, or 'synthetic'."
METHOD_NAMES = " ".join(METHODS)


def _option(panel: str, metavar: str, text: str, kind: Any = str) -> Any:
    return Annotated[kind | None, Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=False)]


_COLUMNS, _FILE = "Choosing columns", "Reading the file"
FILE_OPTIONS = {
    "format": _option(
        _FILE, "NAME", "arff, csv, tsv, parquet, jsonl, excel, fasttext, libsvm or npz, if the name does not say."
    ),
    "separator": _option(_FILE, "CHAR", "Between cells, or 'tab'."),
    "decimal": _option(_FILE, "CHAR", "The decimal mark: '.' or ','."),
    "date_order": _option(_FILE, "WHICH", "What comes first in a date such as 01/02/03: day, month or year."),
    "sheet": _option(_FILE, "NAME", "Of a workbook with several."),
    "header_line": _option(_FILE, "N", "The line with the column names; 0 if there is none.", int),
    "skip_rows": _option(_FILE, "N", "Rows under the header that hold no data, such as a survey's questions.", int),
    "encoding": _option(_FILE, "NAME", "If the text is not UTF-8."),
}
DATASET_OPTIONS = {
    "labels": _option(
        _COLUMNS, "WHICH", "Label columns: names, a pattern such as 'tag_*', first:N, last:N or an XML file.", list[str]
    ),
    "tags": _option(
        _COLUMNS, "COLUMNS", "Columns of tags, instead of --labels: names, a pattern or COLUMN.KEY.", list[str]
    ),
    "tag_separator": _option(_COLUMNS, "CHAR", "Between tags."),
    "whole_tags": Annotated[
        list[str] | None,
        Option("--whole-tag", help="A tag that contains the delimiter.", metavar="TAG", rich_help_panel=_COLUMNS),
    ],
    "unknown_label": _option(_COLUMNS, "VALUE", "A cell value, such as -1, that means an unknown label.", list[str]),
    "blank_label": _option(_COLUMNS, "VALUE", "The meaning of a blank label cell: 0, 1 or unknown."),
    "min_count": _option(_COLUMNS, "N", "Drop the labels that fewer rows have.", int),
    "ignore": _option(_COLUMNS, "COLUMNS", "Leave these out of the features.", list[str]),
    "keep": _option(
        _COLUMNS, "COLUMNS", "Use these, although they look like identifiers or restate the labels.", list[str]
    ),
    "nominal": _option(_COLUMNS, "COLUMNS", "These hold categories, whatever they look like.", list[str]),
    "text": _option(_COLUMNS, "COLUMNS", "These hold free text, whatever they look like.", list[str]),
    "groups": _option(_COLUMNS, "COLUMN", "Rows with one value of this column stay on one side of every split."),
    "time": _option(_COLUMNS, "COLUMN", "The dates or numbers that order the rows for validation."),
    "encoder": _option(_COLUMNS, "NAME", "Also embed the text with this sentence-transformers model, or its folder."),
    "encoder_prefix": _option(_COLUMNS, "TEXT", "Put before each text that is embedded, such as 'query: ' for e5."),
    "merge_rows": Annotated[
        bool | None,
        Option(
            "--merge-rows/--no-merge-rows",
            help="Whether rows that differ only in their tags are one item, if that is not clear.",
            rich_help_panel=_COLUMNS,
            show_default=False,
        ),
    ],
    **FILE_OPTIONS,
    "data_dir": DataDir,
}
_LABEL_OPTIONS = ("labels", "tags", "tag_separator", "whole_tags", "unknown_label", "blank_label", "merge_rows")
LABELLED_OPTIONS = {name: DATASET_OPTIONS[name] for name in (*_LABEL_OPTIONS, *FILE_OPTIONS, "data_dir")}


class RepeatedOptionsCommand(TyperCommand):
    """A command that never drops a repeated option, where Typer would keep only its last value.

    The values of an option with the metavar LIST are joined by commas. Any other single-valued option is refused if it
    is given different values.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [copy(option) for option in self.params if isinstance(option, TyperOption) and not option.multiple]
        for option in options:
            option.multiple = True
        collector, names = copy(self), {option.name for option in options}
        collector.params = [*options, *(parameter for parameter in self.params if parameter.name not in names)]
        values_by_name = collector.make_parser(ctx).parse_args(list(args))[0]
        for option in options:
            if len(values := list(dict.fromkeys(values_by_name.get(option.name or "", ())))) < 2:
                continue
            if option.metavar != "LIST":
                flags = "/".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{flags} takes one value, got {values[0]!r} and {values[1]!r}.")
            end = args.index("--") if "--" in args else len(args)
            args = [*args[:end], option.opts[0], ",".join(values), *args[end:]]
        return super().parse_args(ctx, args)


def read_metrics(text: str | None) -> Any:
    from mltorch.metrics import ALL_METRICS

    names = [name.strip() for name in text.split(",")] if text else []
    return (
        list(dict.fromkeys(metric for name in names for metric in (ALL_METRICS if name == "all" else [name]))) or None
    )


def is_model_file(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return Path(path).suffix == ".mltorch"
    with zipfile.ZipFile(path) as archive:
        return "manifest.json" in archive.namelist()


def with_reading(options: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add the options to a command, which gets those that were given as the dict `reading`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(name)) not in (None, [])}
            given |= {name: value[0] for name, value in given.items() if isinstance(value, list) and len(value) == 1}
            command(reading=given, **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "reading"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        wrapper.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in own + added}
        return wrapper

    return decorate
