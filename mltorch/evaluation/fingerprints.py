"""What an estimator is, as text that changes when its parameters or its code do.

A library's code is known by its version. The user's own is followed through base classes, the functions that it
calls and the variables that it reads.
"""

import inspect
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib


def fingerprint(value: Any, seen: frozenset[int] = frozenset()) -> str:
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if id(value) in seen:
        return "again"
    return f"[{','.join(fingerprint(part, seen | {id(value)}) for part in _parts(value))}]"


def _parts(value: Any) -> list[Any]:
    if isinstance(value, type | FunctionType | ModuleType):
        name = value.__name__ if isinstance(value, ModuleType) else f"{value.__module__}.{value.__qualname__}"
        package = name.partition(".")[0]
        release = getattr(sys.modules.get(package), "__version__", package in sys.stdlib_module_names)
        return [name, str(release)] if release else [name, *_own_code(value)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, staticmethod | classmethod | property):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if isinstance(value, list | tuple) else sorted(value, key=repr)
    fitted = any(name.endswith("_") and not name.startswith("_") for name in getattr(value, "__dict__", ()))
    if hasattr(value, "get_params") and not fitted:
        return [type(value), value.get_params(deep=False)]
    with suppress(Exception):  # what cannot be pickled, such as a lock or an open file, is known by its type
        return [type(value), joblib.hash(value)]
    return [type(value)]


def _own_code(value: Any) -> list[Any]:
    if isinstance(value, ModuleType):
        file = getattr(value, "__file__", None)
        return [joblib.hash(Path(file).read_bytes())] if file else []
    if isinstance(value, type):
        members = {
            name: member
            for name, member in vars(value).items()
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        return [value.__bases__, members]
    names = _names_read(value.__code__)
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    read = {name: found for name, found in value.__globals__.items() if name in names}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, read]


def _names_read(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_read(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
