"""A real Dask scheduler and workers, on loopback."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pandas as pd
import pytest

from mltorch import compare
from mltorch.datasets import make_synthetic
from mltorch.evaluation.runners import own_turn
from tests.test_study import figures, wait_for_folds

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            common = [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
                "--scheduler-file",
                str(file),
            ]
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *common], stderr=subprocess.DEVNULL, cwd=tmp_path
            )
            stack.callback(lambda: (process.kill(), process.wait()))
            return process

        file, deadline = tmp_path / "scheduler.json", time.monotonic() + 60
        start("scheduler", "--port", "0")
        while not file.exists() or not file.read_text().endswith("}"):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        yield address, client, workers


def test_figures_equal_a_local_run_although_a_worker_is_killed(cluster, tmp_path):
    address, client, workers = cluster
    study = ({"a": make_synthetic(), "b": make_synthetic(20)}, "ecc:n_chains=30,mlknn:k=30")
    expected, stored = figures(compare(*study)), []

    def kill():
        wait_for_folds(tmp_path, 6)
        workers[0].kill()
        stored.append(len(list(tmp_path.glob("folds/*.json"))))

    killer = threading.Thread(target=kill)
    killer.start()
    pd.testing.assert_frame_equal(figures(compare(*study, scheduler=address, out=tmp_path)), expected)
    killer.join()
    assert stored[0] < 30 and len(client.nthreads()) == 1
    pd.testing.assert_frame_equal(
        *(figures(compare("synthetic", "br", folds=2, scheduler=each)) for each in (client, None))
    )


def test_the_workers_of_a_machine_take_its_gpus_in_turn():
    hosts = {"a:1": "a", "b:1": "b", "a:2": "a", "a:3": "a"}
    assert [own_turn(address, hosts) for address in hosts] == [0, 0, 1, 2]
