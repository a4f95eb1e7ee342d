"""Decorators for Numba code.

Kernels are serial and release the GIL; `threads.map_threads` spreads them over the cores. That keeps
clear of Numba's threading layers, which clash with torch's OpenMP and with fork.

Compiled code never allocates: its caller passes all memory in. Reference counting can then be off,
which matters because its atomic updates on arrays that threads share would cost more than the work.
"""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import event

from mltorch.runtime.kernel_cache import enable_disk_cache

# In compiled code `int` leaves an unsigned number unsigned, and a constant a type of its own, for which a function
# would be compiled once more. This gives a plain int64.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]

# `_nrt`, which turns reference counting off, and the two wrapper options are not in Numba's public interface.
# pyproject.toml bounds its version for them.
_jit: Any = partial(numba.njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
_kernels: set[Any] = set()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba's cache watches only the kernel's own file, so its name carries a digest of its callees' too.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    compiled = _jit()(function)
    enable_disk_cache(compiled)
    _kernels.add(compiled)
    return cast(Function, compiled)


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, _jit(no_cpython_wrapper=True)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `routine`, but merged into each caller, for what runs once per row or entry."""
    return cast(Function, _jit(no_cpython_wrapper=True, forceinline=True)(function))


def spliced[Function: Callable[..., Any]](function: Function) -> Function:
    """For a large function with one caller: compiled only as part of it, and not once more by itself."""
    return cast(Function, _jit(inline="always")(function))


@cache
def _digest(folder: Path) -> str:
    """A kernel calls compiled code only from its own folder, and from three files here."""
    sources = [
        *sorted(folder.glob("*.py")),
        *map(Path(__file__).with_name, ("compiled.py", "intrinsics.py", "lanes.py")),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


class _CompileNotice(event.Listener):
    """Explains the pause, the first time that a kernel is not found on disk."""

    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and started.data["dispatcher"] in _kernels:
            self.told = True
            logging.getLogger("mltorch").warning(
                "Compiling mltorch's kernels. This takes about a minute, once; they are kept on disk."
            )

    def on_end(self, ended: Any) -> None:
        """Nothing to say."""


event.register("numba:compile", _CompileNotice())
