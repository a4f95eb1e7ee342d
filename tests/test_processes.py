"""Forks, signals, and files that are in the way."""

import errno
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import typer
from numba.core.caching import IndexDataCacheFile

import mltorch
from mltorch import compare, predict_file, save_model
from mltorch.datasets import make_synthetic
from mltorch.datasets.formats.options import FileOptions
from mltorch.datasets.readers import read_tables
from mltorch.evaluation.store import Store
from mltorch.runtime import memory
from tests.helpers import make, numeric_data, run_cli, saved

posix = pytest.mark.skipif(os.name != "posix", reason="It needs fork or POSIX signals.")

FORKED = """
import multiprocessing, numpy as np, mltorch
data = mltorch.datasets.make_synthetic(1500, 40)
models = [model.fit(data.X, data.Y) for model in (mltorch.RidgeForestBlend(n_estimators=10), mltorch.MLkNN())]
def predict(i): return models[i].predict(data.X)
expected = [predict(0), predict(1)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(np.array_equal(pool.map_async(predict, [0, 1]).get(60), expected))
"""


@posix
def test_a_forked_pool_predicts_after_the_parent_has_fitted():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True, timeout=200)
    assert done.stdout == "True\n", done.stderr


INTERRUPTED = """
import os, signal, sys, threading, time, numpy as np
from mltorch.methods.specs import make_method
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X, Y = rng.random((100_000, 30)), rng.random((100_000, 20)) < 0.3
def interrupt():
    sent.append(time.monotonic())
    os.kill(os.getpid(), signal.SIGINT)
for spec in sys.argv[1:]:
    model, sent = make_method(spec).fit(X[:50], Y[:50]), []
    threading.Timer(1, interrupt).start()
    try:
        while True:
            model.fit(X, Y)
    except KeyboardInterrupt:
        took, busy = time.monotonic() - sent[0], time.process_time()
    time.sleep(0.3)
    print(spec, took < 2, time.process_time() - busy < 0.2, flush=True)
"""


@posix
def test_ctrl_c_stops_the_kernels():
    specs = ["mlc45", "lp", "br", "forest:max_features=1.0,min_samples_split=2", "mlp", "boosting", "labeltree"]
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, *specs], capture_output=True, text=True, timeout=200)
    assert done.stdout.splitlines() == [f"{spec} True True" for spec in specs], done.stderr


@posix
def test_sigterm_leaves_no_file_behind(tmp_path):
    X, Y = numeric_data()
    save_model(make("br").fit(X, Y), tmp_path / "m")
    (tmp_path / "new.csv").write_text("x0,x1,x2,x3,x4,x5\n" + "0.1,0.2,0.3,0.4,0.5,0.6\n" * 2_000_000)
    command = [sys.executable, "-m", "mltorch", "predict", "m", "new.csv", "-o", "out.jsonl"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not list(tmp_path.glob(".*out.jsonl")) and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "new.csv"]


def test_a_second_study_in_one_folder_is_refused(tmp_path):
    with Store(tmp_path).claimed():
        done = run_cli("compare", "synthetic", "--methods", "br", "--out", tmp_path)
    assert done.returncode == 1 and "Another study is running" in done.stderr
    data = make_synthetic(60)
    compare({"a": data}, "br", folds=2, out=tmp_path)
    for datasets, methods in (({"b": data}, "br"), ({"a": data}, "lp")):
        with pytest.raises(FileExistsError, match="holds another study"):
            compare(datasets, methods, folds=2, out=tmp_path)
    assert len(compare({"a": data, "b": data}, "br,lp", folds=2, out=tmp_path)) == 8


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train synthetic --method br -o other.csv", "other.csv"),
        ("compare synthetic --methods br --folds 2 --out .", "results.csv"),
        ("compare synthetic --methods br --folds 2 --export notes.md", "notes.md"),
        ("predict m data.csv -o other.parquet", "other.parquet"),
    ],
)
def test_an_output_replaces_only_its_own_kind(run, tmp_path, command, name):
    data = make_synthetic(60)
    save_model(make("br").fit(data.X, data.Y), "m")
    saved(tmp_path, data.X)
    Path(name).write_text("mine,too\n1,2\n")
    assert f"{name} is there already" in run(*command.split())[0]
    assert Path(name).read_text() == "mine,too\n1,2\n"
    Path(name).unlink()
    assert [run(*command.split())[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", ["compare synthetic --methods mlknn,default", "train synthetic -o m"])
@pytest.mark.parametrize(
    ("base", "message"), [("svm", "no method here has a base learner"), ("nonsense", "must be one of")]
)
def test_a_base_learner_that_would_be_ignored_is_refused(run, command, base, message):
    assert message in run(*command.split(), "--base", base)[0]


@pytest.mark.parametrize("kind", [TypeError, RuntimeError, KeyError])
@pytest.mark.parametrize("place", ["mltorch.cli.display.show_dataset", "mltorch.datasets.roles.read_tags"])
def test_a_bug_is_not_shown_as_the_users_error(run, monkeypatch, kind, place):
    def fail(*_):
        raise kind("oops")

    Path("a.csv").write_text("x,tags\n1,a\n")
    monkeypatch.setattr(place, fail)
    status, _, errors = run("info", "a.csv", "--tags", "tags")
    assert status == 70 and "Traceback" in errors and "This is a bug in mltorch" in errors


def test_a_full_disk_names_the_file(run, monkeypatch, tmp_path):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    assert (
        run("train", "synthetic", "--method", "br", "-o", "m")[0]
        == f"Error: Cannot write m: {os.strerror(errno.ENOSPC)}."
    )
    assert not list(tmp_path.iterdir())


def test_a_pattern_is_passed_as_typed_and_only_data_files_are_expanded(run, monkeypatch, tmp_path):
    given, main = {}, typer.core.TyperGroup.main
    monkeypatch.setattr(
        typer.core.TyperGroup, "main", lambda *a, **options: given.update(options) or main(*a, **options)
    )
    X, Y = numeric_data(30)
    for name in ("tag_one", "tag_two"):
        saved(tmp_path, pd.DataFrame(X).add_prefix("x").assign(tag_a=Y[:, 0]), name=name)
    status, out, _ = run("compare", "tag_*.csv", "--labels", "tag_*", "--methods", "br", "--folds", 2)
    assert status == 0 and "tag_one:" in out and "tag_two:" in out and given["windows_expand_args"] is False


def test_an_edit_to_the_intrinsics_recompiles_every_packages_kernels(tmp_path):
    shutil.copytree(Path(mltorch.__file__).parent, tmp_path / "mltorch", ignore=shutil.ignore_patterns("__pycache__"))
    script = "from mltorch.neighbours.tiles import _sift; print(_sift.__qualname__)"  # which names its cached code

    def name():
        return subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout

    before = name()
    with (tmp_path / "mltorch" / "runtime" / "intrinsics.py").open("a") as file:
        file.write("# edited\n")
    assert name() != before


def test_a_failure_in_reading_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"There is no file .*nowhere\.csv"):
        predict_file(make("br").fit(*numeric_data()), tmp_path / "nowhere.csv", tmp_path / "out.csv")


@pytest.fixture
def prediction_inputs(run, tmp_path):
    """Write the model "m" and the rows "data.csv". Return the tags that the model predicts."""
    X = pd.DataFrame({"size": [1.5, 2.5, 8.5, 9.5]})
    save_model(make("br").fit(X, [["a"], ["a"], ["b"], ["b"]]), "m")
    saved(tmp_path, X)
    return ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.csv", b"id,labels\n1,a\n"),
        ("out.csv", b"sentence,labels\nlate again,b\n"),
        ("out.CSV", b"\xff\x00"),
        ("out.csv", b"labels\na\na\nb\nb\n"),
        ("out.jsonl", b'{"labels": ["a"]}\n'),
        ("out.parquet", b"PAR1"),
    ],
)
def test_predict_replaces_an_existing_file_only_with_overwrite(run, prediction_inputs, name, content):
    Path(name).write_bytes(content)
    assert "--overwrite" in run("predict", "m", "data.csv", "-o", name)[0]
    assert Path(name).read_bytes() == content
    assert run("predict", "m", "data.csv", "-o", name, "--overwrite")[0] == 0
    written = read_tables(Path(name), FileOptions())
    assert np.ravel(next(written).arrays[0].to_pylist()).tolist() == prediction_inputs
    assert "is also an input" in run("predict", "m", "data.csv", "-o", "data.csv", "--overwrite")[0]


def test_parquet_predictions_are_replaced_but_an_edited_copy_is_not(prediction_inputs):
    assert [predict_file("m", "data.csv", "out.parquet") for _ in range(2)] == [4, 4]
    for rewrite in (
        lambda: pq.write_table(pq.read_table("out.parquet").slice(1), "copy.parquet"),
        lambda: pd.read_parquet("out.parquet")[1:].to_parquet("copy.parquet"),
    ):
        rewrite()
        with pytest.raises(FileExistsError, match="overwrite=True"):
            predict_file("m", "data.csv", "copy.parquet")


@pytest.mark.filterwarnings("ignore")
def test_no_command_prints_control_characters_to_a_terminal(run, monkeypatch, tmp_path):
    tags = ["\x1b[31mred\x07", "\x9b2J\u202eb"]
    frame = pd.DataFrame({"\x1b[2Jsize": np.arange(20) % 10 / 3, "tags": [[tag] for tag in tags for _ in range(5)] * 2})
    saved(tmp_path, frame.assign(key=[f"\x1b[2J{index}" for index in range(20)]), "jsonl")
    reading = ["data.jsonl", "--tags", "tags", "--no-merge-rows"]
    assert run("train", *reading, "--method", "br", "-o", "m")[0] == 0
    assert tags[0] in run("predict", "m", "data.jsonl")[1]  # A pipe gets the exact text.
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert r"\x1b[31mred\x07" in run("predict", "m", "data.jsonl")[1]
    for expected_success, *arguments in [
        (True, "predict", "m", "data.jsonl", "--explain", "--id", "key"),
        (True, "predict", "m", "data.jsonl", "--scores"),
        (True, "info", *reading),
        (True, "info", "m"),
        (True, "info", "m", "--trees"),
        (True, "evaluate", "m", *reading),
        (True, "tune", "m", *reading, "--precision", 0.9, "-o", "tuned"),
        (True, "compare", *reading, "--methods", "br", "--folds", 2),
        (False, "info", "data.jsonl", "--labels", "tags"),
        (False, "info", "\x1b[31m.csv"),
    ]:
        status, output, errors = run(*arguments)
        assert (status == 0) == expected_success, status
        assert not any(
            sequence in f"{status}{output}{errors}" for sequence in ("\x1b[31m", "\x1b[2J", *"\x07\x9b\u202e")
        )


KERNEL_SOURCE = """
from mltorch.runtime.compiled import kernel

@kernel
def double(value):
    return 2 * value
"""


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("failure", ["truncated", "empty", "directory", "disk full"])
def test_kernel_is_recompiled_if_its_cache_fails(tmp_path, monkeypatch, pattern, failure):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(KERNEL_SOURCE)

    def count_cache_hits():
        double = runpy.run_path(str(tmp_path / "doubling.py"), run_name=__name__.rpartition(".")[0])["double"]
        assert double(21) == 42
        return sum(double.stats.cache_hits.values())

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    (path,) = (tmp_path / "cache").rglob(pattern)
    path.write_bytes(path.read_bytes()[: 0 if failure == "empty" else 40])
    if failure == "directory":  # Permissions would not stop root.
        path.unlink()
        path.mkdir()
    if failure == "disk full":
        monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert [count_cache_hits(), count_cache_hits()] == [0, failure in ("truncated", "empty")]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cgroup": "0::/\n", "memory.max": "1000\n"}, (1000,)),
        ({"cgroup": "0::/a/b\n", "a/b/memory.max": "max\n", "a/memory.max": "2000\n", "c/memory.max": "1"}, (2000,)),
        ({"cgroup": "5:cpu:/c\n4:blkio,memory:/a\n0::/\n", "memory/a/memory.limit_in_bytes": "3000\n"}, (3000,)),
        ({"cgroup": "4:memory:/docker/not-mounted\n", "memory/memory.limit_in_bytes": "4000\n"}, (4000,)),
        ({}, ()),
    ],
)
def test_cgroup_limits_are_read(tmp_path, files, expected):
    for name, text in files.items():
        path = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert memory.read_cgroup_limits(tmp_path) == expected


@posix
def test_dense_result_guard_uses_the_cgroup_limit(monkeypatch):
    X, Y = numeric_data()
    model = make("br").fit(X, Y)
    monkeypatch.setattr(memory, "read_cgroup_limits", lambda: (2**63 - 4096, 4096))
    with pytest.raises(ValueError, match="Use predict_top"):
        model.predict_proba(X)
    assert model.predict_proba(X[:10]).shape == (10, 4)


@pytest.mark.parametrize(
    "allocate", [partial(np.empty, dtype=np.uint8), partial(torch.empty, dtype=torch.uint8), pa.allocate_buffer]
)
@pytest.mark.parametrize("target", ["persistence.files.check_trial_prediction", "persistence.predictions.read_chunks"])
def test_out_of_memory_error_names_the_size(run, prediction_inputs, monkeypatch, allocate, target):
    monkeypatch.setattr(f"mltorch.{target}", lambda *_: allocate(512 << 50))
    message = run("predict", "m", "data.csv")[0]
    assert re.match(r"Error: There is not enough memory to allocate 512(\.0)? PiB\. This process may use \d", message)
