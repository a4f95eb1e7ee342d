"""A partial benchmark run replaces only what it measured."""

from benchmarks import tables


def test_only_measured_cells_are_replaced():
    stored = [["Method", "bibtex", "mediamill"], [":--", "--:", "--:"], ["br", "1", "2"], ["lp", "3", "4"]]
    measured = [["Method", "mediamill"], [":--", "--:"], ["lp", "5"], ["cc", "6"]]
    assert tables.merge_cells(stored, measured) == [*stored[:3], ["lp", "3", "5"], ["cc", "–", "6"]]


def test_only_rows_of_measured_datasets_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "DOCS", tmp_path)
    (page := tmp_path / "page.md").write_text("Before\n<!-- table: files -->\n<!-- end -->\nAfter\n")
    header = [["Work", "Input"], [":--", ":--"]]
    tables.write_table("files", [*header, ["a", "mediamill, 1 MB"], ["b", "yeast"], ["c", "forest on mediamill"]])
    merged = tables.merge_rows(tables.read_table("files"), [*header, ["a", "mediamill, 2 MB"]], ["mediamill"])
    assert merged == [*header, ["a", "mediamill, 2 MB"], ["b", "yeast"]]
    assert page.read_text().endswith("| c | forest on mediamill |\n<!-- end -->\nAfter\n")
