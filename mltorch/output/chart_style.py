"""The look of all charts. They are made without pyplot, so no window opens and no global setting changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from mltorch.output.escaping import printable
from mltorch.output.files import PathLike, atomic

COLOURS = ("#3b6fb6", "#e08a2e", "#3f9b6b", "#c9504a", "#8464b8", "#8a6a55", "#d67ab1", "#6d7787", "#a9a637", "#3aa8bd")
INK = "#26303d"
_STYLE: Any = {
    "text.parse_math": False,  # a user's name with dollar signs stays text
    "text.usetex": False,
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#b8c0cc",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": INK,
    "ytick.color": INK,
    "grid.color": "#e6e9ef",
    "legend.frameon": False,
}


@contextmanager
def styled_figure(width: float, height: float) -> Iterator[Figure]:
    with rc_context(_STYLE):
        figure = Figure((width, height), layout="constrained")
        yield figure
        for axes in figure.axes:  # ticks are made when first needed, and must be made in this style
            axes.get_xticklabels(), axes.get_yticklabels()


def save_png(figure: Figure, folder: PathLike, name: str) -> Path:
    path = Path(folder) / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as temporary:
        figure.savefig(temporary, dpi=150)
    return path


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def short(name: str, most: int = 28) -> str:
    name = " ".join(printable(name).split())
    return name if len(name) <= most else name[: most - 1] + "…"
