"""The examples in the docs and docstrings run. Blocks marked `sh` need the network or a cluster, and do not."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

from mltorch.methods.registry import ESTIMATORS, estimator_class
from mltorch.metrics import evaluator
from tests.helpers import run_cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "bash" else ():
            done = run_cli(*shlex.split(line, comments=True)[1:])
            assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    if page.name == "data.md":
        lines = (tmp_path / "predictions.csv").read_text().splitlines()
        assert (lines[0], len(lines)) == ("sku,labels", 11) and "eco" in "".join(lines)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimators_docstring_stands_alone_and_its_example_runs(name):
    kind = estimator_class(name)
    described = re.findall(r"(?m)^([\w, ]+) : .*\n    \S", kind.__doc__)
    assert set(kind().get_params()) <= set(", ".join(described).split(", "))
    assert "\nReferences\n" in kind.__doc__ and "As in `" not in kind.__doc__
    test = doctest.DocTestParser().get_doctest(kind.__doc__, {name: kind}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_the_metrics_example_runs():
    failed, attempted = doctest.testmod(evaluator)
    assert attempted and not failed
