"""Prints mltorch/__init__.pyi: the names that the package imports on first use, for editors and type checkers."""

import mltorch

print("# Written by `make stub`.\n# ruff: noqa: I001")
print(*(f"from mltorch import {name} as {name}" for name in mltorch._PACKAGES), sep="\n")
homes = mltorch._HOMES | {"__version__": "version"}
print(*(f"from mltorch.{home} import {name} as {name}" for name, home in homes.items()), sep="\n")
