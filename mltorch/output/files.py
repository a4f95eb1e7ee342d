"""Writing files safely."""

import os
import re
import secrets
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

type PathLike = str | os.PathLike[str]

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_unfinished: set[Path] = set()


@contextmanager
def atomic(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path to write. It replaces `path` only if the block ends without an error.

    `durable` also waits for the disk, so that not even a power cut leaves half a file.
    """
    path = Path(path)
    path = path.resolve() if path.is_symlink() else path
    check_output(path)
    temporary = path.with_name(f".{secrets.token_hex(6)}.{path.name}")
    with _removed_afterwards(temporary):
        try:
            yield temporary
            if durable:
                with temporary.open("rb+") as file:
                    os.fsync(file.fileno())
            temporary.replace(path)
        except OSError as error:
            if error.errno is None or error.filename not in (None, str(temporary)):
                raise
            raise OSError(error.errno, f"Cannot write {path}: {os.strerror(error.errno)}.") from None


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    """Also if a signal ends the process, unless the program handles that signal itself."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, end_by_signal))
        _unfinished.add(path)
        stack.callback(_unfinished.discard, path)
        stack.callback(path.unlink, missing_ok=True)
        yield


def remove_unfinished() -> None:
    for path in list(_unfinished):
        path.unlink(missing_ok=True)


def end_by_signal(number: int, _: Any) -> None:
    remove_unfinished()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def write_text(path: PathLike, text: str, *, durable: bool = True) -> None:
    with atomic(path, durable=durable) as temporary:
        temporary.write_text(text, encoding="utf-8")


def check_output(output: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of the inputs."""
    path = Path(output)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"Cannot write {path}: it is there already, and is not a plain file.")
    for source in inputs:
        if path.exists() and Path(source).exists() and path.samefile(source):
            raise ValueError(f"The output {output} is also an input. Choose another name, so that it is not lost.")


def check_replaceable(output: PathLike, kind: str, signature: bytes) -> None:
    """An output replaces only an earlier one of its kind, which the pattern `signature` finds near its start."""
    path = Path(output)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1 << 16)
        if start and not re.search(signature, start):
            raise FileExistsError(
                f"{path} is there already, and is not {kind}. Choose another name, or delete it first."
            )


def check_absent(output: PathLike) -> None:
    """Refuse an existing file. For formats such as CSV, whose content cannot show which program wrote it."""
    if Path(output).exists():
        raise FileExistsError(
            f"{output} is there already. Choose another name, or replace it with overwrite=True (--overwrite)."
        )


def check_export(path: PathLike, kind: str, signatures: Mapping[str, bytes | None], overwrite: bool = False) -> str:
    """Return the suffix of `path`, which must be a key of `signatures`.

    Without `overwrite`, an existing file must match the suffix's signature, and is refused if that is None.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in signatures:
        raise ValueError(f"The ending of {path} must be one of {', '.join(map(repr, signatures))}, got {suffix!r}.")
    if overwrite:
        return suffix
    if (signature := signatures[suffix]) is None:
        check_absent(path)
    else:
        check_replaceable(path, kind, signature)
    return suffix
