"""Downloads, against a server on this machine."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mltorch.datasets import DatasetUnavailable, catalog, load, make_synthetic, save_arff


@pytest.fixture
def server(tmp_path, monkeypatch):
    (folder := tmp_path / "site" / "yeast").mkdir(parents=True)
    save_arff(make_synthetic(50), folder / "yeast.arff")
    entry = {
        kind: {"sha256": hashlib.sha256((folder / f"yeast.{kind}").read_bytes()).hexdigest()}
        for kind in ("arff", "xml")
    }
    monkeypatch.setitem(catalog.CATALOG, "yeast", entry)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLTORCH_MIRROR", f"http://127.0.0.1:{running.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MLTORCH_DATA")
        yield running, folder
        running.shutdown()


def test_downloads_once_with_a_progress_bar(server, capsys):
    assert load("Yeast").checksum() == make_synthetic(50).checksum()
    assert "Downloading yeast.arff" in capsys.readouterr().err
    (server[1] / "yeast.arff").unlink()
    assert load("yeast").name == "yeast"
    assert capsys.readouterr().err == ""


def test_a_wrong_checksum_leaves_nothing_in_the_cache(server, tmp_path):
    (server[1] / "yeast.arff").write_text("changed")
    with pytest.raises(DatasetUnavailable, match="expected checksum"):
        load("yeast")
    assert [path.name for path in (tmp_path / "cache" / "yeast").iterdir()] == ["yeast.xml"]


def test_offline_says_what_to_do(server):
    server[0].shutdown()
    server[0].server_close()
    with pytest.raises(DatasetUnavailable, match=r"could not be downloaded.*offline.*MLTORCH_DATA"):
        load("yeast")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(FileNotFoundError, match=r"Did you mean 'yeast'.*mediamill"):
        load("yeest")


def test_the_catalog_has_every_source(shared):
    ours = {
        (f"{name}/{name}.{kind}", entry["sha256"], f"{catalog._TABLE['hosts'][entry['host']]}/{entry['path']}")
        for name, files in catalog.CATALOG.items()
        for kind, entry in files.items()
        if kind != "shape"
    }
    assert ours == {tuple(line.split()) for line in (shared / "datasets" / "sources.txt").read_text().splitlines()}
