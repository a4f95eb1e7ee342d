import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd

import mltorch
from mltorch.datasets import load, make_synthetic
from mltorch.methods.specs import make_method

TRANSFORMATIONS = ["br", "lp", "ps", "rakel", "cc", "ecc:n_chains=3", "rpc", "clr", "mcml:lam=0.5", "homer:k=2"]
OTHERS = [
    "mlknn:k=3",
    "brknn:k=3",
    "iblr:k=3",
    "mlc45",
    "bpmll:epochs=30,learning_rate=0.02",
    "forest:n_estimators=10",
    "ridge",
    "blend:n_estimators=10",
    "boosting:max_rounds=60",
    "mlp:hidden=[16],max_steps=300,learning_rate=0.01",
    "linear",
    "labeltree:leaf_size=2",
    "default",
    "br:tune=per_label",
]
ALL = TRANSFORMATIONS + OTHERS
FLOAT32 = ("ridge", "default", "blend", "bpmll", "mlp", "linear")


def make(spec, base=None, **parameters):
    model = make_method(spec, base)
    seed = {"random_state": 0} if "random_state" in model.get_params() else {}
    return model.set_params(**seed | {"device": "cpu"} | parameters)


def numeric_data(n_rows=120, n_features=6, n_labels=4, seed=0):
    data = make_synthetic(n_rows, n_features, n_labels, random_state=seed)
    return data.X.to_numpy().copy(), data.Y


def mixed_data(n_rows=120, seed=0, missing=True):
    """Numeric, nominal and 0/1 columns that all matter."""
    X, Y = numeric_data(n_rows, seed=seed)
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    frame["colour"] = pd.cut(X[:, 3], 3, labels=["red", "green", "blue"])
    frame["size"] = np.where(X[:, 4] > 0.5, "big", "small")
    frame["flag"] = (X[:, 5] > 0.5).astype(float)
    if missing:
        frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.08)
    return frame, Y


def saved(folder, frame, format="csv", name="data"):
    """The frame in a file, as pandas writes it."""
    path = folder / f"{name}.{format}"
    if format in ("csv", "tsv"):
        frame.to_csv(path, index=False, sep="," if format == "csv" else "\t")
    elif format == "jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso", double_precision=15)
    else:
        (frame.to_parquet if format == "parquet" else frame.to_excel)(path, index=False)
    return path


@cache
def public(shared, name):
    return load(shared / "datasets" / name / f"{name}.arff")


def run_cli(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", mltorch.__name__, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
