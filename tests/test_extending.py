"""The package's shape, and methods that users write."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import mltorch
from mltorch import BinaryRelevance, TunedThreshold, compare, load_model, save_model
from mltorch.datasets import make_synthetic
from mltorch.extending import MultiLabelClassifier, Prediction
from mltorch.methods.registry import METHODS
from tests.helpers import numeric_data, saved

ROOT = Path(__file__).parents[1]


def test_imports_run_down_the_table_of_packages_and_never_to_the_root():
    rows = re.findall(
        r"(?m)^\| ((?:`\w+`(?:, )?)+) \|", (ROOT / "docs" / "architecture.md").read_text().split("\n## ")[0]
    )
    level = {name: at for at, row in enumerate(rows) for name in re.findall(r"\w+", row)}
    for path in (ROOT / "mltorch").glob("*/**/*.py"):
        own = path.relative_to(ROOT / "mltorch").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            modules = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [each.name for each in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for package, *rest in (module.split(".") for module in modules):
                if package == "mltorch":
                    assert rest and (rest[0] in (own, "version") or level[rest[0]] > level[own]), (path, node.lineno)


def test_the_stub_and_the_help_follow_the_registry(run):
    written = subprocess.run(
        [sys.executable, ROOT / ".ci" / "stub.py"], capture_output=True, text=True, check=True
    ).stdout
    assert written.split() == (ROOT / "mltorch" / "__init__.pyi").read_text().split(), "Run make stub."
    assert set(re.findall(r"\w+", run("train", "--help")[1])) >= set(METHODS)
    assert all(getattr(mltorch, name).__name__ == name for name in mltorch.__all__)


class Prior(MultiLabelClassifier):
    """With a constructor of its own, which has none of the shared parameters."""

    def __init__(self, threshold=0.3):
        self.threshold = threshold

    def _fit(self, training):
        self.shares_ = torch.from_numpy(training.labels.counts / training.labels.n_rows)

    def _predict(self, queries):
        return Prediction.from_scores(
            self.shares_.to(queries.device).expand(queries.features.n_rows, -1), self.threshold
        )


class Cautious(BinaryRelevance):
    def _predict(self, queries):
        return Prediction.from_scores(super()._predict(queries).scores, 0.9)


class Forgetful(BinaryRelevance):
    def _fit(self, training):
        super()._fit(training)
        self._cut = 0.9

    def _predict(self, queries):
        return Prediction.from_scores(super()._predict(queries).scores, self._cut)


def test_a_users_subclass_works_in_a_study(tmp_path):
    results = compare(
        make_synthetic(100),
        [Prior(), Cautious(), "br"],
        folds=2,
        device="cpu",
        n_jobs=1,
        out=tmp_path,
        on_error="raise",
    )
    assert "device='cpu'" in results.settings["methods"]["Cautious"]
    recall = results.means("example_recall").iloc[0]
    assert recall["Cautious"] < recall["br"] and recall["Prior"] > 0


@pytest.mark.parametrize("model", [Prior(0.4), Cautious(), TunedThreshold(Cautious())])
def test_a_users_subclass_loads_only_once_it_is_trusted(model, tmp_path):
    X, Y = numeric_data()
    save_model(model.fit(X, Y), tmp_path / "m")
    kind = type(getattr(model, "estimator", None) or model)
    name = f"{__name__}.{kind.__name__}"
    with pytest.raises(ValueError, match=f"{name}, which is not mltorch's"):
        load_model(tmp_path / "m")
    for trusted in (kind, name):
        loaded = load_model(tmp_path / "m", trusted=[trusted])
        assert type(loaded) is type(model)
        assert_array_equal(loaded.predict_with_scores(X), model.predict_with_scores(X))


def test_the_command_line_takes_the_trusted_name(run, tmp_path):
    data = make_synthetic(50)
    save_model(Cautious().fit(data.X, data.Y), "m")
    assert "--trust" in run("predict", "m", saved(tmp_path, data.X))[0]
    status, out, _ = run("predict", "m", "data.csv", "--trust", f"{__name__}.Cautious")
    assert status == 0 and len(out.splitlines()) == 51


def test_state_that_a_file_would_lose_is_refused_when_saving(tmp_path):
    with pytest.raises(ValueError, match=r"would not load again.*_cut"):
        save_model(Forgetful().fit(np.eye(4), np.eye(4)), tmp_path / "m")
    assert not list(tmp_path.iterdir())
