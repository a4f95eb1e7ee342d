"""A study's folder: `study.json` lists its tasks, and `folds/KEY.json` holds each finished one.

A key is a digest of the data, the fold and the estimator, so changed data or parameters never find an old result.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from mltorch.evaluation.folds import Task
from mltorch.output.files import PathLike, write_text
from mltorch.version import __version__

FORMAT = 1


def task_key(task: Task, checksum: str, estimator: str) -> str:
    digest = hashlib.sha256(
        repr((FORMAT, __version__, checksum, estimator, task.ties, task.zero_division, len(task.train))).encode()
    )
    digest.update(task.train.astype("<i8").tobytes() + task.test.astype("<i8").tobytes())
    return digest.hexdigest()[:32]


class Store:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.index = self.folder / "study.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other studies out of the folder. A thread that holds it may claim it again."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder.resolve() / "study.lock", timeout=0, is_singleton=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FileExistsError(
                f"Another study is running in {self.folder}. Wait for it, or choose another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def check_continues(self, settings: dict[str, Any]) -> None:
        """A study may change and grow. One with other datasets or other methods altogether would replace it."""
        if not self.index.exists():
            return
        index = self.read_index()
        for kind in ("datasets", "methods"):
            before = index["settings"][kind]
            if before.keys().isdisjoint(settings[kind]) and any(self.read(task["key"]) for task in index["tasks"]):
                raise FileExistsError(
                    f"{self.folder} holds another study, of {', '.join(before)}, whose results would be lost. Choose "
                    f"another folder, or add those {kind} to this study."
                )

    def read_index(self) -> dict[str, Any]:
        try:
            index = json.loads(self.index.read_text(encoding="utf-8"))
            stored = index["mltorch_study"]
        except (ValueError, LookupError, TypeError):
            raise ValueError(f"{self.index} is damaged, or is not an mltorch study. Choose another folder.") from None
        if stored != FORMAT:
            raise ValueError(
                f"{self.folder} has study format {stored}, and this mltorch reads format {FORMAT}. Upgrade mltorch."
            )
        return index

    def write_index(self, settings: dict[str, Any], tasks: list[dict[str, Any]]) -> None:
        (self.folder / "folds").mkdir(parents=True, exist_ok=True)
        write_text(self.index, json.dumps({"mltorch_study": FORMAT, "settings": settings, "tasks": tasks}))

    def read(self, key: str) -> dict[str, float]:
        """A fold's values; none if it is missing or was cut short by a power failure."""
        try:
            values = json.loads((self.folder / "folds" / f"{key}.json").read_bytes())
            return {name: float("nan") if value is None else float(value) for name, value in values.items()}
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return {}

    def write(self, key: str, values: dict[str, float]) -> None:
        plain = {name: value if value == value else None for name, value in values.items()}
        write_text(self.folder / "folds" / f"{key}.json", json.dumps(plain), durable=False)
