"""The disk cache of compiled kernels. It only saves time, so no failure in it reaches the caller."""

import logging
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.extending import is_jitted

_logger = logging.getLogger("mltorch")


class KernelCache(FunctionCache):
    """Numba's cache, in which an unreadable entry is a cache miss and a failed write is skipped."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception as error:  # Unpickling a corrupt file can raise any exception type.
            _logger.debug("Cannot read the kernel cache in %s: %r", self.cache_path, error)
            self._clear_index()  # Numba reads the index again before it saves the recompiled kernel.
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except Exception as error:
            _logger.debug("Cannot write the kernel cache in %s: %r", self.cache_path, error)
            self._clear_index()  # Numba writes the index first, so it may now name a stale data file.

    def _clear_index(self) -> None:
        with suppress(OSError):
            self.flush()


def enable_disk_cache(dispatcher: Any) -> None:
    """Attach a `KernelCache` to a Numba dispatcher, unless no cache directory is writable."""
    has_jit = bool(is_jitted(dispatcher))
    if has_jit:  # With NUMBA_DISABLE_JIT it is a plain function.
        with suppress(RuntimeError, OSError):
            dispatcher._cache = KernelCache(dispatcher.py_func)  # Private to Numba, whose version is bounded.
