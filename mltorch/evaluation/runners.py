"""Running a study's tasks here, in local processes or on a Dask cluster. Outcomes come as they are ready."""

import multiprocessing
import warnings
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from sklearn.utils.parallel import Parallel, delayed

from mltorch.datasets import Dataset
from mltorch.evaluation.folds import Fold, Outcome, Task, run_fold
from mltorch.runtime.checks import import_extra
from mltorch.runtime.devices import take_gpu_in_turn

type Outcomes = Generator[tuple[int, Outcome], None, None]  # with each task's position


def run_here(tasks: list[Task], datasets: Mapping[str, Dataset]) -> Outcomes:
    held = None
    for at, task in enumerate(tasks):
        if held != (task.dataset, task.fold):
            held, fold = (task.dataset, task.fold), Fold.cut(datasets[task.dataset], task)
        yield at, run_fold(task, fold)


def run_in_processes(tasks: list[Task], datasets: Mapping[str, Dataset], processes: int) -> Outcomes:
    """joblib gives each process its share of the cores, which `n_jobs=-1` then stands for."""
    calls = (delayed(_run_apart)(at, task, datasets[task.dataset]) for at, task in enumerate(tasks))
    yield from Parallel(processes, return_as="generator_unordered")(calls)


def _run_apart(at: int, task: Task, data: Dataset) -> tuple[int, Outcome]:
    # Processes are named by consecutive numbers. joblib may also run a task in the caller's own, which has none.
    if (number := multiprocessing.current_process().name.rpartition("-")[2]).isdigit():
        take_gpu_in_turn(int(number))
    return at, run_fold(task, Fold.cut(data, task))


def run_on_cluster(tasks: list[Task], datasets: Mapping[str, Dataset], scheduler: Any) -> Outcomes:
    """`scheduler` is a Dask client, or a scheduler's address."""
    distributed = import_extra("distributed", "dask", "Running a study on a cluster")
    with ExitStack() as stack:
        client = scheduler
        if isinstance(scheduler, str):
            client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        with warnings.catch_warnings():
            # Not `scatter`: as a task, the data stays with the scheduler and outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            sent = {name: client.submit(_hold, datasets[name], pure=False) for name in {task.dataset for task in tasks}}
            futures = {
                client.submit(_run_on_worker, _Sealed(task), sent[task.dataset], pure=False): at
                for at, task in enumerate(tasks)
            }
        stack.callback(client.cancel, list(futures))
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], future.exception() if future.status == "error" else future.result()


class _Sealed:
    """Keeps Dask from taking a task apart as a nested collection."""

    def __init__(self, task: Task) -> None:
        self.task = task


def _hold(data: Dataset) -> Dataset:
    return data


def _run_on_worker(sealed: _Sealed, data: Dataset) -> Outcome:
    if torch.cuda.device_count() > 1:
        from distributed import get_worker

        worker = get_worker()
        peers = worker.client.scheduler_info(n_workers=-1)["workers"]
        take_gpu_in_turn(own_turn(worker.address, {address: peer["host"] for address, peer in peers.items()}))
    return run_fold(sealed.task, Fold.cut(data, sealed.task))


def own_turn(address: str, hosts: Mapping[str, str]) -> int:
    """A worker's place among those of its machine."""
    return sorted(other for other, host in hosts.items() if host == hosts[address]).index(address)
