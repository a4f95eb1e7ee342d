"""Error cells, merged cells and formulas in Excel workbooks."""

import re
import zipfile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from mltorch.datasets import DataError, load
from mltorch.datasets.formats.excel import read_excel
from mltorch.datasets.formats.options import FileOptions

ROWS = [["price", "region", "tags"], [1.5, "north", "a"], [2.5, "south", "b"], [4.5, "north", "a;b"], [3, "east", "b"]]


def write_workbook(path, sheets, merged_ranges=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for reference in merged_ranges:
        book["Data"].merge_cells(reference)
    book.save(path)
    return path


def replace_xml(path, replace_member):
    with zipfile.ZipFile(path) as archive:
        members = {name: replace_member(archive.read(name).decode()) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in members.items():
            archive.writestr(name, xml)


def write_formulas(path, cell_xml, values, full_calc_on_load):
    """Write ROWS with a column "total" of formula cells. `cell_xml` is a template of `reference` and `value`."""
    rows = [[*ROWS[0], "total"], *([*row, "=1"] for row in ROWS[1:])]
    remaining_values = iter(values)

    def replace_member(xml):
        xml = xml.replace('fullCalcOnLoad="1"', f'fullCalcOnLoad="{full_calc_on_load}"')
        pattern = r'<c r="(D\d)"><f>.*?</c>'
        return re.sub(pattern, lambda cell: cell_xml.format(reference=cell[1], value=next(remaining_values)), xml)

    replace_xml(write_workbook(path, {"Data": rows}), replace_member)
    return path


@pytest.mark.parametrize("literal", ["#REF!", "#N/A", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"])
def test_error_cell_is_read_as_its_literal(tmp_path, literal):
    path = write_workbook(tmp_path / "a.xlsx", {"Data": [*ROWS, [1, "west", literal]]})
    table = next(read_excel(path, FileOptions()))
    assert table.arrays[2].to_pylist() == ["a", "b", "a;b", "b", literal]


def test_merged_value_is_in_every_cell_of_its_range(tmp_path):
    rows = [["price", "region", "a", "b"], [1.5, "north", 1, None], [2.5, None, 0, 1], [4.5, "east"], [3, None, 1, 0]]
    rows[3] += [0, 0]
    path = write_workbook(tmp_path / "a.xlsx", {"Data": rows}, ["B2:B3", "B4:B900", "C2:D2"])
    data = load(path, labels="a,b")
    assert data.X["region"].tolist() == ["north", "north", "east", "east"]
    assert data.Y.tolist() == [[1, 1], [0, 1], [0, 0], [1, 0]]
    path = write_workbook(tmp_path / "a.xlsx", {"Data": ROWS}, ["C2:C3"])
    assert load(path, tags="tags").Y.tolist() == [[1, 0], [1, 0], [1, 1], [0, 1]]


def test_merged_title_and_records_of_two_rows_add_no_data(tmp_path):
    expected = load(write_workbook(tmp_path / "a.xlsx", {"Data": ROWS}), tags="tags").checksum()
    for title_range in ("A1:C1", "A1:B1"):
        path = write_workbook(tmp_path / "a.xlsx", {"Data": [["Stock"], *ROWS]}, [title_range])
        assert load(path, tags="tags").checksum() == expected
    spaced_rows = [line for row in ROWS for line in (row, [])]
    ranges = [f"{column}{line}:{column}{line + 1}" for column in "ABC" for line in range(1, 10, 2)]
    assert load(write_workbook(tmp_path / "a.xlsx", {"Data": spaced_rows}, ranges), tags="tags").checksum() == expected


def test_header_merged_over_two_rows_takes_the_lower_names(tmp_path):
    rows = [["price", "region", "Labels"], [None, None, "a", "b"], [1.5, "north", 1, 0], [2.5, "south", 0, 1]]
    data = load(write_workbook(tmp_path / "a.xlsx", {"Data": rows}, ["A1:A2", "B1:B2", "C1:D1"]), labels="a,b")
    assert (data.feature_names, data.Y.tolist()) == (["price", "region"], [[1, 0], [0, 1]])


FORMULA_CELL = '<c r="{reference}"><f>A2*2</f><v>{value}</v></c>'


@pytest.mark.parametrize(
    ("cell_xml", "value", "full_calc_on_load"),
    [
        (FORMULA_CELL, "0", "1"),
        (FORMULA_CELL, "0.0", "true"),
        (FORMULA_CELL, "", "0"),
        ('<c s="0" t="n" r="{reference}">\n <f t="shared" si="0"/>\n <v>{value}</v></c>', "0", "1"),
        ('<c r="{reference}" t="str"><f t="array" ref="D2">A2</f><v>{value}</v></c>', "", "1"),
        ('<c r="{reference}"><f>A2*2</f></c>', "", "0"),
    ],
)
def test_placeholder_results_are_refused(tmp_path, cell_xml, value, full_calc_on_load):
    with pytest.raises(DataError, match=r"never calculated, as in 'Data'!D2\."):
        load(write_formulas(tmp_path / "a.xlsx", cell_xml, [value] * 4, full_calc_on_load), tags="tags")


@pytest.mark.parametrize(("values", "full_calc_on_load"), [([0, 5, 0, 6], "1"), ([0, 0, 0, 0], "0")])
def test_calculated_zeros_are_read(tmp_path, values, full_calc_on_load):
    data = load(write_formulas(tmp_path / "a.xlsx", FORMULA_CELL, values, full_calc_on_load), tags="tags")
    assert_array_equal(np.asarray(data.X["total"], float), values)


def test_only_the_selected_sheet_must_be_calculated(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", {"Summary": [["total", "=SUM(Data!A:A)"]], "Data": ROWS})
    for options in ({}, {"sheet": "Data"}):
        assert load(path, tags="tags", **options).X["price"].tolist() == [1.5, 2.5, 4.5, 3]
    with pytest.raises(DataError, match="'Summary'!B1"):
        load(path, tags="tags", sheet="Summary")
