"""Finding a model's or a training set's labels among those of other rows."""

import re
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mltorch.columns.label_columns import UNKNOWN, LabelValues
from mltorch.columns.limits import DataError, warn_of
from mltorch.columns.words import as_number, is_code


def respelled(given: list[str], known: list[str], are_tags: bool = True) -> list[str]:
    """The given names, as `known` spells those that differ only in case.

    Tags such as CO and Co are two codes, unless no tag is spelled as it is known. Two columns are never one label.
    """
    exact = set(known)
    shared = exact.intersection(given)
    loose = {name.casefold(): name for name in known if not (is_code(name) and shared if are_tags else name in shared)}
    if are_tags:  # a spreadsheet or pandas writes the tag 1 as 1.0, if no cell of the column has several tags
        integers = {as_number(name): name for name in known if re.fullmatch(r"\d+(\.0)?", name)}
        loose |= {
            name: integers[as_number(name)] for name in given if name.endswith(".0") and as_number(name) in integers
        }
    return [name if name in exact else loose.get(name.casefold(), name) for name in given]


class Matched(NamedTuple):
    labels: LabelValues  # sparse: the model's labels in its order, and then the new ones
    absent: np.ndarray  # the model's labels that were not given


def _as_the_model_names(given: LabelValues, own: list[str], is_named: bool) -> list[str]:
    width, names = given.values.shape[1], respelled(given.names or [], own, given.from_tags)
    numbers = [str(j) for j in range(width)]
    has_no_names = not names or (names in (numbers, [f"y{j}" for j in numbers]) and set(own).isdisjoint(names))
    if width == len(own) and not given.from_tags:
        if has_no_names:
            return own
        if not is_named and set(own) != set(names):
            warn_of([f"The model's labels have no names, so they are taken to be these, in order: {names[:20]}."])
            return own
    if given.from_tags and not is_named:  # such tags are column numbers
        names = [f"y{name}" if name.isdigit() else name for name in names]
    if width and not names:
        raise DataError(f"there are {width:,} labels without names, but the model has {len(own):,}.")
    if names and set(own).isdisjoint(names):
        raise DataError(f"none of its labels, such as {names[:3]}, is one of the model's, such as {own[:3]}.")
    return names


def match_labels(given: LabelValues, known: list[str] | None, n_labels: int) -> Matched:
    """By name where both sides have names, and else by place.

    A tag that no row has is 0 throughout. A label whose column is not there is unknown.
    """
    n_rows, own = given.values.shape[0], known or [f"y{j}" for j in range(n_labels)]
    names = _as_the_model_names(given, own, known is not None)
    places = {name: at for at, name in enumerate(dict.fromkeys(own + names))}
    columns, cells = np.array([places[name] for name in names], np.int64), sp.coo_array(given.values)
    has, unknown = (
        sp.csr_array((cells.data == value, (cells.row, columns[cells.col])), shape=(n_rows, len(places)))
        for value in (1, UNKNOWN)
    )
    is_absent = np.bincount(columns, minlength=len(places)) == 0
    is_open = (unknown.sum(axis=1) > 0) | (not given.from_tags)  # a row's tags are unknown all together
    unknown = unknown + sp.csr_array(is_open[:, None]) @ sp.csr_array(is_absent[None])
    values = (has > unknown).astype(np.int8) + UNKNOWN * unknown.astype(np.int8)
    return Matched(given._replace(values=values, names=list(places), parents=None), np.flatnonzero(is_absent))
