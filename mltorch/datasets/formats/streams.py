"""Opening a data file, plain or compressed, and reading its text in blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mltorch.columns.limits import MAX_LINE_CHARACTERS, DataError, check_expansion

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
BLOCK_CHARACTERS = 4 << 20


class Block(NamedTuple):
    first_line: int
    text: str  # ends with a newline


def inner_name(path: Path) -> Path:
    """The file's name without its compression, which tells its format."""
    if path.suffix.lower() != ".zip":
        return Path(path.stem if path.suffix.lower() in _OPENERS else path.name)
    with zipfile.ZipFile(path) as archive:
        return Path(Path(_only_member(archive).filename).name)


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [each for each in archive.infolist() if not each.is_dir() and not each.filename.startswith("__MACOSX")]
    if len(members) != 1:
        raise DataError(f"the archive holds {len(members)} files. Unpack it, and name the one to read.")
    return members[0]


class _Guarded(io.RawIOBase):
    """Unpacked bytes, which stop as soon as they outgrow the packed ones read so far."""

    def __init__(self, unpacked: Any, packed: io.BufferedReader) -> None:
        self.unpacked, self.packed, self.count = unpacked, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.unpacked.readinto(buffer)
        self.count += size
        check_expansion(self.packed.tell(), self.count)
        return size


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with ExitStack() as stack:
        file, suffix = stack.enter_context(path.open("rb")), path.suffix.lower()
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file))
            yield io.BufferedReader(_Guarded(stack.enter_context(archive.open(_only_member(archive))), file))
        elif suffix in _OPENERS:
            yield io.BufferedReader(_Guarded(stack.enter_context(_OPENERS[suffix](file)), file))
        else:
            yield file


def seekable(path: Path) -> Path | io.BytesIO:
    """For formats that are read out of order: the file itself, or its unpacked bytes."""
    if inner_name(path).name == path.name:
        return path
    with open_bytes(path) as file:
        return io.BytesIO(b"".join(iter(lambda: file.read(BLOCK_CHARACTERS), b"")))


def text_blocks(path: Path, encoding: str) -> Iterator[Block]:
    with open_bytes(path) as raw:
        file, line = io.TextIOWrapper(raw, encoding), 1
        try:
            while text := file.read(BLOCK_CHARACTERS):
                rest = file.readline(MAX_LINE_CHARACTERS)
                text = (text.removeprefix("\ufeff") if line == 1 else text) + rest
                if len(rest) == MAX_LINE_CHARACTERS:
                    raise DataError(f"a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
                if "\0" in text:
                    raise UnicodeError
                yield Block(line, text if text.endswith("\n") else text + "\n")
                line += text.count("\n")
        except UnicodeError:
            raise DataError(
                f"it is not {encoding} text. Save it as UTF-8, or name its encoding with encoding= (--encoding), "
                "such as cp1252 or utf-16."
            ) from None
