"""The memory limit of this process, and the errors with which libraries report that an allocation failed."""

import errno
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

DEFAULT_PHYSICAL_BYTES = 64 << 30  # Used where the operating system does not report its memory.
# PyTorch's CPU allocator, and C++ code in general, raise RuntimeError.
_ALLOCATION_FAILURE = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc")
_REQUESTED_BYTES = re.compile(r"(?:allocate|alloc of size) (\d+)(?: bytes| failed)")
_REQUESTED_SIZE = re.compile(r"allocate (\d+(?:\.\d+)?)\.? ([KMGTPE]iB)")


def get_memory_limit() -> int:
    """Return the minimum, in bytes, of the physical memory, the cgroup limits and the resource limits (ulimit)."""
    if sys.platform == "win32":
        return DEFAULT_PHYSICAL_BYTES
    import resource

    resource_limits = [resource.getrlimit(name)[0] for name in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical_bytes, *read_cgroup_limits(), *(limit for limit in resource_limits if limit > 0), sys.maxsize)


@cache
def read_cgroup_limits(root: Path = Path("/")) -> tuple[int, ...]:
    """Return the memory limits, in bytes, of this process's cgroup and its ancestors, for cgroup v1 and v2.

    A container may mount only its own cgroup, so directories that do not exist are skipped.
    """
    cgroup_paths: dict[str, str] = {}
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            cgroup_paths |= dict.fromkeys(controllers.split(","), path)
    limits = []
    for controller, file_name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        cgroup = PurePosixPath(cgroup_paths.get(controller, "").lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # memory.max holds "max" if there is no limit.
                limits.append(int((root / "sys/fs/cgroup" / controller / directory / file_name).read_text()))
    return tuple(limits)


def format_bytes(byte_count: float) -> str:
    """Format a size with a binary unit, such as "1.5 GiB"."""
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = min(max(int(byte_count).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{byte_count / 1024**power:,.{1 if power else 0}f} {units[power]}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` reports a failed allocation, on the host or on a GPU."""
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # PyTorch's, matched by name because importing it takes seconds.
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILURE.search(str(error))))
    )


def describe_out_of_memory(error: BaseException) -> str:
    """Return a message with the requested size, if `error` gives it, and the limit."""
    message = str(error)
    if match := _REQUESTED_BYTES.search(message):
        request = f" to allocate {format_bytes(int(match[1]))}"
    else:
        request = f" to allocate {match[1]} {match[2]}" if (match := _REQUESTED_SIZE.search(message)) else ""
    if type(error).__name__ == "OutOfMemoryError" and not _ALLOCATION_FAILURE.search(message):
        return f"The GPU has not enough free memory{request}. Free some, or use --device cpu."
    return (
        f"There is not enough memory{request}. This process may use {format_bytes(get_memory_limit())} in total. "
        "Use fewer rows, a smaller model or fewer --jobs, or raise the limit."
    )
