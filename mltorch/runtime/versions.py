"""The releases that a result came from."""

import sys

import numba
import numpy as np
import sklearn
import torch

from mltorch.version import __version__


def library_versions() -> dict[str, str]:
    libraries = {"torch": torch, "numpy": np, "scikit-learn": sklearn, "numba": numba}
    found = {name: str(library.__version__) for name, library in libraries.items()}
    return {"mltorch": __version__, "python": sys.version.split()[0], **found}
