"""The public datasets by name: from a local folder, the cache or the network."""

import os
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from mltorch.output.files import PathLike

_TABLE = tomllib.loads(files("mltorch.datasets").joinpath("catalog.toml").read_text(encoding="utf-8"))
CATALOG: dict[str, dict[str, Any]] = _TABLE["datasets"]
CREDIT = "The public datasets are the work of the people whom the Mulan collection cites: https://mulan.sourceforge.net/datasets-mlc.html"


class DatasetUnavailable(FileNotFoundError):
    """A public dataset is not at hand, and could not be downloaded."""


def is_benchmark(name: str, *shape: int) -> bool:
    """Whether data of this name, and these numbers of rows, features and labels, is one of the public datasets."""
    return name in CATALOG and CATALOG[name]["shape"] == list(shape)


def fetch(name: str, data_dir: PathLike | None = None) -> Path:
    """The dataset's ARFF file, with its XML beside it. With a data folder, nothing is downloaded."""
    if folder := data_dir or os.environ.get("MLTORCH_DATA"):
        path = Path(folder).expanduser() / name / f"{name}.arff"
        if not path.is_file():
            raise DatasetUnavailable(f"{name} is not in the data folder: there is no {path}.")
        return path
    _download(name, "xml")
    return _download(name, "arff")


def _download(name: str, kind: str) -> Path:
    import pooch  # slow to import

    entry, file, mirror = CATALOG[name][kind], f"{name}.{kind}", os.environ.get("MLTORCH_MIRROR")
    url = f"{mirror.rstrip('/')}/{name}/{file}" if mirror else f"{_TABLE['hosts'][entry['host']]}/{entry['path']}"
    folder = Path(os.environ.get("MLTORCH_CACHE") or pooch.os_cache("mltorch")) / name
    bar = _Bar(file)
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=30)
    logger = pooch.get_logger()
    logger.addFilter(quiet := lambda record: False)
    try:
        return Path(pooch.retrieve(url, f"sha256:{entry['sha256']}", file, folder, downloader=downloader))
    except ValueError:
        raise DatasetUnavailable(
            f"{file}, downloaded from {url}, does not have the expected checksum and was discarded."
        ) from None
    except OSError as error:
        raise DatasetUnavailable(
            f"{name} is not in the cache, {folder}, and could not be downloaded from {url} "
            f"({type(error).__name__}). If you "
            f"are offline, put {name}/{name}.arff and {name}.xml in a folder, and name it in MLTORCH_DATA or "
            "data_dir= (--data-dir)."
        ) from error
    finally:
        logger.removeFilter(quiet)
        bar.close()


class _Bar:
    """A progress bar with the interface that pooch asks for."""

    total: Any = None

    def __init__(self, file: str) -> None:
        self.progress = Progress(f"Downloading {file}", BarColumn(), DownloadColumn(), console=Console(stderr=True))
        self.task = self.progress.add_task(file, total=None)

    def update(self, size: int) -> None:
        self.progress.start()
        self.progress.update(self.task, total=self.total or None, advance=size)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        if self.progress.live.is_started:
            self.progress.stop()
