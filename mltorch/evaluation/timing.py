"""Timing a method without the time that Numba spends compiling kernels or loading them from its cache."""

import threading
from collections.abc import Callable, Hashable
from time import perf_counter, sleep
from typing import Any

import torch
from numba.core import event

MAX_COMPILE_FRACTION, MAX_REPEATS = 0.1, 2
MAX_CUDA_REPEAT_SECONDS = 30  # In a longer call, CUDA's initialization is negligible.
IDLE_SECONDS = 0.25  # A compiler that has been idle for this long is assumed to have finished.


class CompileClock(event.Listener):
    """Counts the wall-clock seconds in which any thread of this process holds or awaits Numba's compiler lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth, self._start_time, self._total_seconds = 0, 0.0, 0.0

    def on_start(self, _: Any) -> None:
        with self._lock:
            if not self._depth:
                self._start_time = perf_counter()
            self._depth += 1

    def on_end(self, _: Any) -> None:
        with self._lock:
            if self._depth == 1:
                self._total_seconds += perf_counter() - self._start_time
            self._depth = max(0, self._depth - 1)  # The lock may have been held when the listener was registered.

    def get_seconds(self) -> float:
        with self._lock:
            return self._total_seconds + (perf_counter() - self._start_time if self._depth else 0)

    def wait_until_idle(self) -> None:
        """Wait while another thread compiles, as another task of a Dask worker may."""
        previous_seconds = None if self._depth else self.get_seconds()
        while previous_seconds != (previous_seconds := self.get_seconds()):
            sleep(IDLE_SECONDS)


compile_clock = CompileClock()
event.register("numba:compiler_lock", compile_clock)


_cuda_call_keys: set[Hashable] = set()


def time_call[Result](create_call: Callable[[], Callable[[], Result]], key: tuple[type, str]) -> tuple[Result, float]:
    """Return the result of the call that `create_call` prepares, and its seconds without compilation.

    Compilation time is subtracted. Other threads may do useful work while one compiles, so if it exceeds
    `MAX_COMPILE_FRACTION` of the call, a new call is timed instead. So is the first call with `key` in a process that
    uses CUDA, which loads its kernels lazily. The result is always that of the first call.
    """
    result, seconds, compile_seconds = _time_once(create_call())
    if torch.cuda.is_initialized() and key not in _cuda_call_keys and seconds < MAX_CUDA_REPEAT_SECONDS:
        _cuda_call_keys.add(key)
        seconds, compile_seconds = _time_once(create_call())[1:]
    for _ in range(MAX_REPEATS):
        if compile_seconds <= MAX_COMPILE_FRACTION * seconds:
            break
        compile_clock.wait_until_idle()
        seconds, compile_seconds = _time_once(create_call())[1:]
    return result, seconds - compile_seconds


def _time_once[Result](call: Callable[[], Result]) -> tuple[Result, float, float]:
    """Return the result, the elapsed seconds, and the part of those in which Numba was compiling."""
    start_time, compile_start = perf_counter(), compile_clock.get_seconds()
    result = call()
    compile_seconds = compile_clock.get_seconds() - compile_start
    return result, perf_counter() - start_time, compile_seconds
