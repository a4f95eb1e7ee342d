"""The options that determine how cells are parsed as labels, and the cell values that mean "unknown"."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from mltorch.columns.limits import DataError
from mltorch.columns.words import SPREADSHEET_ERRORS, as_number

UNKNOWN = -1
_ERROR_VALUES = frozenset(["#N/A", *SPREADSHEET_ERRORS])
_BLANK_LABELS = {0.0: 0, 1.0: 1, "no": 0, "yes": 1, "unknown": UNKNOWN, "?": UNKNOWN, "nan": UNKNOWN}


@dataclass(frozen=True)
class LabelOptions:
    """The validated `unknown_label`, `blank_label` and `whole_tags` arguments of `load`."""

    unknown_values: frozenset[str | float] = frozenset()
    blank_label: int | None = None  # 0, 1 or UNKNOWN; None infers it from the data
    whole_tags: tuple[str, ...] = ()  # tags that contain the delimiter
    known_tags: frozenset[str] = frozenset()  # of a model or training set; never split, and exempt from the checks

    @classmethod
    def from_arguments(
        cls, unknown_label: Any, blank_label: Any, whole_tags: Any, known_tags: Collection[str] = ()
    ) -> "LabelOptions":
        if blank_label is not None and _normalize_value(blank_label) not in _BLANK_LABELS:
            raise DataError(f"blank_label (--blank-label) must be 0, 1 or 'unknown', got {blank_label!r}.")
        return cls(
            frozenset(map(_normalize_value, to_list(unknown_label))),
            None if blank_label is None else _BLANK_LABELS[_normalize_value(blank_label)],
            tuple(map(str, to_list(whole_tags))),
            frozenset(known_tags),
        )

    def is_unknown(self, value: str) -> bool:
        """Return whether the cell or tag `value` is a spreadsheet error or one of `unknown_values`."""
        return value in _ERROR_VALUES or (bool(self.unknown_values) and _normalize_value(value) in self.unknown_values)


DEFAULT_LABEL_OPTIONS = LabelOptions()


def to_list(argument: Any) -> list[Any]:
    """Return the items of an argument that takes None, one value or several values."""
    if isinstance(argument, Iterable) and not isinstance(argument, str):
        return list(argument)
    return [] if argument is None else [argument]


def _normalize_value(value: Any) -> str | float:
    """Return a key under which -1, "-1" and "-1,0" are equal, and so are "Unsure" and "unsure"."""
    text = str(value).strip().casefold()
    number = as_number(text.replace("−", "-").replace(",", "."))
    return number if number == number else text
