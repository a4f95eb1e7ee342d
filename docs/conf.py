"""Builds the manual. The API reference is written from the registry, so a new estimator gets its page by itself."""

import shutil
from pathlib import Path

import mltorch
from mltorch.methods.registry import ESTIMATORS

project, release = "mltorch", mltorch.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", "mltorch"
default_role = "code"
myst_heading_anchors = 3
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_default_options = {
    "exclude-members": "set_fit_request, set_score_request, set_split_request, get_metadata_routing"
}
suppress_warnings = ["ref.ref", "ref.python"]  # links within scikit-learn's own docstrings, and words of a shape

_METHODS = (
    "fit, predict, predict_proba, predict_with_scores, predict_top, predict_tags, explain, score, summary, export_text"
)


def _page(name: str, title: str, *parts: str) -> None:
    (_api / f"{name}.rst").write_text("\n\n".join([f"{title}\n{'=' * len(title)}", *parts]) + "\n", encoding="utf-8")


_api = Path(__file__).parent / "api"
shutil.rmtree(_api, ignore_errors=True)
_api.mkdir()
for _name, _entry in ESTIMATORS.items():
    _own = ", ".join(method for method in _METHODS.split(", ") if hasattr(getattr(mltorch, _name), method))
    _command = f"On the command line: ``{_entry.command_name}``." if _entry.command_name else ""
    _page(_name, _name, _command, f".. autoclass:: mltorch.{_name}\n   :members: {_own}")
_functions = [name for name in mltorch.__all__ if name not in ESTIMATORS]
_results = [f".. autoclass:: mltorch.inspection.{name}" for name in ("details.Details", "description.Description")]
_page(
    "functions",
    "Studies and fitted models",
    *(f".. autofunction:: mltorch.{name}" for name in _functions),
    ".. autoclass:: mltorch.inspection.evaluation.Evaluation\n   :members: export",
    *_results,
)
for _name in ("datasets", "metrics", "evaluation", "extending"):
    _page(_name, f"mltorch.{_name}", f".. automodule:: mltorch.{_name}\n   :members:")
_page(
    "classes",
    "Metric classes",
    ".. automodule:: mltorch.metrics.classes\n   :members:\n   :exclude-members: update, compute",
)
_pages = [*ESTIMATORS, "functions", "datasets", "metrics", "classes", "evaluation", "extending"]
_page("index", "API reference", ".. toctree::\n   :maxdepth: 1", "\n".join(f"   {name}" for name in _pages))
