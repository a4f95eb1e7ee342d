"""Checks of an .xlsx archive's XML, for what calamine does not report: sheet size and uncalculated formulas."""

import io
import re
import zipfile
from pathlib import Path

from defusedxml import ElementTree

from mltorch.columns.limits import MAX_SHEET_CELLS, DataError, check_expansion

_WORKBOOK, _RELATIONSHIPS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_FAR_CELL = re.compile(rb'r="(?:[A-Z]{3}\d|[A-Z]+\d{5})')  # without one, a sheet is within the limit
_FILLED_COLUMN, _FILLED_ROW = re.compile(rb' r="([A-Z]+)\d+"[^>/]*>'), re.compile(rb' r="[A-Z]+(\d+)"[^>/]*>')
# Each tag may have a namespace prefix. An XML parser would take several times as long as calamine takes for the sheet.
_FORMULA_TAG = re.compile(rb"f(?<=[<:]f)[\s>/]")
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c(?P<attributes>\s[^<>]*)?>\s*"
    rb"<(?:\w+:)?f(?:\s[^<]*?)?(?:/>|>[^<]*</(?:\w+:)?f>)\s*"
    rb"(?:<(?:\w+:)?(?:v|is>\s*<(?:\w+:)?t)\b[^<>]*>(?P<value>[^<]*))?"
)
_CELL_REFERENCE = re.compile(rb"""\sr=["']([A-Z]+)(\d+)""")
_STRING_TYPE = re.compile(rb"""\st=["'](?:str|inlineStr)["']""")
_PLACEHOLDER = re.compile(rb"\s*(0(\.0*)?)?\s*")


def check_sheet_sizes(source: Path | io.BytesIO, compressed_size: int) -> None:
    """A sheet is loaded as one block of cells, from A1 to the last row and column that hold anything."""
    with zipfile.ZipFile(source) as archive:
        check_expansion(compressed_size, sum(member.file_size for member in archive.infolist()))
        if _WORKBOOK not in archive.namelist():
            raise DataError("it is not an .xlsx workbook. Save it as one, or as CSV.")
        for member in (name for name in archive.namelist() if "worksheets/" in name):
            xml = archive.read(member)
            if not _FAR_CELL.search(xml):
                continue
            height = max(map(int, set(_FILLED_ROW.findall(xml))), default=0)
            last = max(set(_FILLED_COLUMN.findall(xml)), key=lambda letters: (len(letters), letters), default=b"")
            width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last)))
            if height * width > MAX_SHEET_CELLS:
                raise DataError(
                    f"a sheet reaches to the cell {last.decode()}{height}, past the limit of {MAX_SHEET_CELLS:,} "
                    "cells. Delete stray cells, or save it as CSV."
                )


def check_formulas_calculated(source: Path | io.BytesIO, sheet_name: str) -> None:
    """Raise DataError if a formula in the sheet `sheet_name` has no cached result. Other sheets are ignored."""
    with zipfile.ZipFile(source) as archive:
        try:
            workbook, relationships = (ElementTree.fromstring(archive.read(n)) for n in (_WORKBOOK, _RELATIONSHIPS))
        except ElementTree.ParseError as error:
            raise DataError(f"it is damaged, or is not an Excel workbook: {error}") from None
        sheets = {sheet.get("name"): sheet.attrib for sheet in workbook.iterfind(".//{*}sheet")}
        attributes = {name.rpartition("}")[2]: value for name, value in sheets[sheet_name].items()}
        target = {entry.get("Id"): entry.get("Target", "") for entry in relationships}[attributes["id"]]
        members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        xml = archive.read(members["xl/" + target.lower().removeprefix("/").removeprefix("xl/")])
    needs_recalculation = any(entry.get("fullCalcOnLoad") in ("1", "true") for entry in workbook.iterfind("{*}calcPr"))
    if _FORMULA_TAG.search(xml) and (reference := _find_uncalculated_cell(xml, needs_recalculation)) is not None:
        raise DataError(
            f"it has formulas that were never calculated, as in '{sheet_name}'!{reference}. Open it in a spreadsheet, "
            "recalculate it, and save it."
        )


def _find_uncalculated_cell(xml: bytes, needs_recalculation: bool) -> str | None:
    """Return the reference, such as "C2", of a formula cell without a cached result, or None.

    Libraries that cannot calculate write no value, or write 0 and set fullCalcOnLoad (`needs_recalculation`). They
    also set it when the caller supplies the results, so 0 is a placeholder only if a column has no other result.
    """
    first_references: dict[bytes, str] = {}
    calculated_columns = set()
    for cell in _FORMULA_CELL.finditer(xml):
        attributes, value = cell["attributes"] or b"", cell["value"]
        match = _CELL_REFERENCE.search(attributes)
        column, row = match.groups() if match else (b"", b"")
        if value is None or not (value.strip() or _STRING_TYPE.search(attributes)):
            return (column + row).decode()
        if column not in first_references:
            first_references[column] = (column + row).decode()
        if not (needs_recalculation and _PLACEHOLDER.fullmatch(value)):
            calculated_columns.add(column)
    return next((first for column, first in first_references.items() if column not in calculated_columns), None)
