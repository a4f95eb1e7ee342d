"""Mutated files must give a dataset or a clear error. For a longer run: python -m tests.fuzz SEEDS"""

import gzip
import io
import random
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from mltorch.datasets import DataError, DataWarning, load

PIECES = [
    *(bytes([sign]) for sign in b"\n\r\t ,;|'\"\\%{}[]()/?:@#.-e019\0\xff"),
    b"1e999",
    b"nan",
    b"99999999999999999999",
    b"\xef\xbb\xbf",
    "é−".encode(),
    b"@data\n",
    b'""',
    b"null",
    b"__label__",
    b"\\ud800",
]
ARFF = r"""@relation 'r: -C -2'
@attribute 'a\'' numeric
@attribute c {x,'y z'}
@attribute s string
@attribute l {1,0}
@attribute m numeric
@data
"""


def samples():
    npz, parquet = io.BytesIO(), io.BytesIO()
    np.savez(npz, X_data=[1.5], X_indices=[1], X_indptr=[0, 1, 1], X_shape=[2, 2], Y=np.eye(2))
    pd.DataFrame({"a": [1.5, None], "c": ["x", "y"], "tags": [["l"], []]}).to_parquet(parquet, compression=None)
    lists = {
        "v": [[1, 2.5], [3, 4]],
        "d": ["25/03/2024 14:30", "1/2/24"],
        "u": ["1,5 kg", "2 kg"],
        "t": ['{a,"b c"}', "['\\x41' 'd']"],
    }
    pd.DataFrame(lists).to_excel(workbook := io.BytesIO(), index=False)
    csv = b'Title\nn;c;l;m\n1,5;"x;\ny";yes;0\n;z;no;1\n1.200,5;z;no;1\n'
    return [
        ("a.arff", (ARFF + "1.5,x,'p q',1,0\n?,'y z',r,0,1,{2}\n% note\n").encode(), {}),
        ("a.arff", (ARFF.replace("string", "real") + "{0 1.5,1 'y z',4 1}\n{}\n{2 ?,3 0},{3}\n").encode(), {}),
        ("a.csv", csv, {"labels": "last:2"}),
        ("a.csv", b',id,x,tags\n0,k,1.5,"a,b"\n1,j,2,\n2,j,NA,B\n', {"tags": "tags", "groups": "id"}),
        ("a.csv.gz", gzip.compress(csv, mtime=0), {"labels": "last:2"}),
        ("a.txt", b"3 4 3\n0,2 0:1.5 3:2\n 1:1\n1 2:-3e2\n", {}),
        ("a.svm", b"1,2 1:1.5 3:2\n2 2:1 # note\n", {}),
        ("a.arff", (ARFF.replace("string", "date 'd/M/yy'") + "1.5 x 1/2/24 1 0\n").encode(), {}),
        ("a.csv", pd.DataFrame(lists).to_csv().encode(), {"tags": "t"}),
        ("a.tsv", b"d\tt\nJan 5, 2024\tc('a', b (c, d))\n2024-01-05T01:02:03Z\t[1, 0]\n", {"tags": "t"}),
        ("a.csv", b'id,x,t\n1,0.5,"[1,0,1]"\n1,0.5,"[0,null,1]"\n', {"tags": "t"}),
        ("a.jsonl", b'{"v": [1, 2], "s": {"k": "a"}, "t": ["a"]}\n{"v": [3, null], "n": 1, "t": []}\n', {"tags": "t"}),
        ("a.tsv", b"# note\n# x\tt\n1\ta\n2\tb\ta\nx\tt\n3\ta\tb\n", {"tags": "t"}),
        ("a.csv", b'x,t,t\nWidth,Which one?,\n1,a,?\n2,"B, c",a\n3,#REF!,1.0\n', {"tags": "t", "skip_rows": 1}),
        ("a.csv", b'x,t\n1,a\n2,"{""k"": [""a"", ""b""]}"\n3,"[{\'k\': 1}]"\n', {"tags": "t"}),
        ("a.jsonl", b'{"x": 1, "t": [{"k": "a", "n": 1}]}\n{"x": 2, "t": null}\n{"x": 3, "t": []}\n', {"tags": "t.k"}),
        ("a.csv", b"x,a,b\n1,1,-1\n2,,0\n", {"labels": "a,b", "unknown_label": -1, "blank_label": 0}),
        ("a.txt", b"__label__a __label__b some words\n\nmore __label__b\n", {}),
        ("a.xlsx", workbook.getvalue(), {"tags": "t"}),
        ("a.npz", npz.getvalue(), {}),
        ("a.parquet", parquet.getvalue(), {"tags": "tags"}),
    ]


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, size = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 4, 30])
        other = rng.randrange(len(data) + 1)
        data = (
            data[:at]
            + rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(size), data[other : other + size]])
            + data[at + size :]
        )
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


def mutate_member(data, rng):
    """A sound zip, so that the damage reaches the sheet's parser."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, mutate(old.read(name), rng) if "sheet1" in name else old.read(name))
    return out.getvalue()


def run(seeds, folder):
    """The number of datasets read, and the files that gave neither a dataset nor an error of the reader's own."""
    originals, read, faults = samples(), 0, []
    for seed in seeds:
        name, data, options = originals[seed % len(originals)]
        data = (mutate_member if name.endswith("xlsx") and seed % 3 else mutate)(data, random.Random(seed))
        (path := folder / name).write_bytes(data)
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                warnings.simplefilter("ignore", DataWarning)
                dataset = load(path, **options)
            assert (
                dataset.X.shape == (len(dataset.Y), len(dataset.feature_names))
                and dataset.describe()["rows"]
                and dataset.checksum()
            )
            read += 1
        except DataError as error:
            if "cannot be read" in str(error) and name.endswith(
                (".arff", ".csv", ".tsv", ".jsonl", ".txt", ".svm")
            ):  # formats that we parse
                faults.append((seed, data, error))
        except Exception as error:
            faults.append((seed, data, error))
    return read, faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        n_read, found = run(range(int(sys.argv[1])), Path(scratch))
    print(*found[:50], f"{n_read} read, {len(found)} faults", sep="\n")
    sys.exit(bool(found))
