"""Small files that ask for huge things, and mutated ones."""

import gc
import gzip
import io
import subprocess
import sys
import time
import weakref
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mltorch.runtime.threads import map_threads
from tests import fuzz

CAPPED = """
import resource, sys, time
from mltorch.datasets import DataError, load
load(sys.argv[1]), load(sys.argv[2])  # imports and kernels come before the cap
held = int(next(line for line in open("/proc/self/status") if line.startswith("VmData")).split()[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (held + 1500 * 2**20,) * 2)
for path in sys.argv[3:]:
    started = time.process_time()
    try:
        load(path, **{"labels": "last:1"} if path.endswith((".gz", ".parquet")) else {})
    except DataError as error:
        print(f"{time.process_time() - started:.1f} {error}")
"""


def test_mutated_files_give_a_dataset_or_a_clear_error(tmp_path):
    read, faults = fuzz.run(range(4000), tmp_path)
    assert not faults
    assert read > 100


@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
def test_bombs_are_refused_at_once_under_a_cap_on_memory(tmp_path):
    arff = b"@relation 'r: -C 1'\n@attribute a {0,1}\n@attribute b numeric\n@data\n"
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
    (tmp_path / "laughs.xml").write_text(
        f'<!DOCTYPE l [<!ENTITY e0 "ha">{entities}]><labels><label name="&e12;"/></labels>'
    )
    npz, parquet = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(npz, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", b"")
        archive.filelist[0].file_size = 2**31
    wide = io.BytesIO()
    np.savez(wide, X_data=[1], X_indices=[0], X_indptr=[0, 1], X_shape=[1, 10**12], Y=[[1]])
    nothing = pa.table({str(j): pa.nulls(10**7) for j in range(51)})
    pq.write_table(nothing, parquet)
    long_list, far = io.BytesIO(), openpyxl.Workbook()
    pq.write_table(
        pa.table({"v": pa.ListArray.from_arrays([0, 5 * 10**7], np.zeros(5 * 10**7, np.int8)), "y": [1]}), long_list
    )
    far.active["A1"] = far.active["XFD1048576"] = 1
    far.save(workbook := io.BytesIO())
    bombs = {
        "list.parquet": (long_list.getvalue(), "its lists hold 50,000,000 items"),
        "far.xlsx": (workbook.getvalue(), "reaches to the cell XFD1048576"),
        "keys.jsonl": (b"".join(b'{"%d":1}\n' % j for j in range(200_000)), "limit of 500,000,000 dense cells"),
        "index.arff": (arff + b"{1000000000000 1}\n", "must be an index below 2"),
        "index.svm": (b"1 1000000000000:1\n", "the limit is 2,000,000"),
        "column.svm": (b"1 2000000000:1\n", "the limit is 2,000,000"),
        "label.svm": (b"1000000000000 1:1\n", "the limit is 2,000,000"),
        "header.svm": (b"1 1000000000000 1\n0 1:1\n", "the limit is 2,000,000"),
        "laughs.arff": (arff + b"1,1\n", "XML entities, which are refused"),
        "rows.csv.gz": (gzip.compress(b"a,b\n") + gzip.compress(b"0,1\n" * 2**22) * 600, "500 times its size"),
        "line.arff.gz": (gzip.compress(b" " * 2**24) * 600, "a line is longer than the limit"),
        "packed.npz": (npz.getvalue(), "500 times its size"),
        "wide.npz": (wide.getvalue(), "the limit is 2,000,000"),
        "nulls.parquet": (parquet.getvalue(), "limit of 500,000,000 dense cells"),
    }
    files = {"good.arff": arff + b"1,1\n", "good.svm": b"1 1:1\n"} | {name: data for name, (data, _) in bombs.items()}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *files], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    for line, (name, (_, message)) in zip(done.stdout.splitlines(), bombs.items(), strict=True):
        assert name in line and message in line
        assert float(line.split()[0]) < 10, line


def test_threads_let_go_of_their_work_without_the_garbage_collector():
    held = np.zeros(8)
    watch = weakref.ref(held)
    gc.disable()
    try:
        assert map_threads(held.__getitem__, iter(range(8)), 3) == [0] * 8
        del held
        assert any(time.sleep(0.01) or watch() is None for _ in range(200))
    finally:
        gc.enable()
