"""A class or function that the user names by its import path."""

import re
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


def is_import_path(text: str) -> bool:
    """Such as package.module.name, or package.module:name."""
    return bool(re.fullmatch(r"[^\W\d]\w*([.:][^\W\d]\w*)+", text))


def import_object(path: str) -> Any:
    """The current folder is searched too, and last, so that no file in it hides an installed module."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ImportError(f"{path} cannot be imported: {error}. Is it in this folder, or on PYTHONPATH?") from None
