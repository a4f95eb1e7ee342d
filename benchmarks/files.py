"""Readers, model files and commands."""

import subprocess
import sys
import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path

import joblib
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import mltorch
from benchmarks.harness import Rows, best_time, select_datasets, versus
from mltorch.datasets import load, save_arff
from mltorch.methods.specs import make_method


def _as_frame(name: str) -> tuple[mltorch.datasets.Dataset, pd.DataFrame]:
    data = load(name)
    return data, pd.concat([data.X, pd.DataFrame(data.Y, columns=data.label_names)], axis=1)


def readers(datasets: Collection[str]) -> Rows:
    import arff

    for name in select_datasets(("mediamill", "yeast"), datasets):
        data, frame = _as_frame(name)
        with tempfile.TemporaryDirectory() as folder:
            path, last = Path(folder) / "data", -len(data.label_names)
            save_arff(data, path.with_suffix(".arff"))
            frame.to_csv(path.with_suffix(".csv"), index=False)
            frame.to_parquet(path.with_suffix(".parquet"))
            dump_svmlight_file(sp.csr_matrix(data.X), data.Y, str(path.with_suffix(".svm")), multilabel=True)
            frame.to_json(path.with_suffix(".jsonl"), orient="records", lines=True)
            frame[:2500].to_excel(path.with_suffix(".xlsx"), index=False)
            peers = {
                ".jsonl": ("pandas", partial(pd.read_json, lines=True)),
                ".xlsx": ("pandas with calamine", partial(pd.read_excel, engine="calamine")),
                ".arff": ("liac-arff", lambda file: arff.loads(file.read_text())),
                ".csv": ("pandas", pd.read_csv),
                ".parquet": ("pandas", pd.read_parquet),
                ".svm": ("scikit-learn", lambda file: load_svmlight_file(file, multilabel=True)),
            }
            for suffix, (peer, read) in peers.items():
                file = path.with_suffix(suffix)
                ours = best_time(lambda file=file, last=last: load(file, labels=last), 1)[0]
                size = f"{data.name}, {file.stat().st_size / 1e6:.1f} MB"
                yield versus(
                    f"Reading {suffix}", size, ours, (best_time(lambda file=file, read=read: read(file), 1)[0], peer)
                )


def model_files(datasets: Collection[str]) -> Rows:
    methods = {"emotions": "br", "mediamill": "forest:n_estimators=100"}
    for name in select_datasets(methods, datasets):
        data, method = load(name), methods[name]
        model = make_method(method).fit(data.X, data.Y)
        with tempfile.TemporaryDirectory() as folder:
            own, other = Path(folder) / "own", Path(folder) / "other"
            jobs = {
                "Saving": (lambda m=model, p=own: mltorch.save_model(m, p), lambda m=model, p=other: joblib.dump(m, p)),
                "Loading": (lambda p=own: mltorch.load_model(p), lambda p=other: joblib.load(p)),
            }
            for work, (ours, theirs) in jobs.items():
                times = best_time(ours)[0], best_time(theirs)[0]
                size = f"{method.partition(':')[0]} on {data.name}, {own.stat().st_size / 1e6:.2f} MB"
                yield versus(f"{work} a model", size, times[0], (times[1], "joblib's pickle, unchecked"))


def commands(datasets: Collection[str]) -> Rows:
    """Whole commands on a CSV file, imports included."""
    for name in select_datasets(("emotions", "mediamill"), datasets):
        data, frame = _as_frame(name)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(Path(folder) / "data.csv", index=False)
            labels = f"data.csv --labels last:{len(data.label_names)}"
            lines = {
                "info": f"info {labels}",
                "train": f"train {labels} -o model",
                "predict": "predict model data.csv -o out.csv --overwrite",
                "predict --scores": "predict model data.csv --scores -o out.csv --overwrite",
                "predict --top-k 3": "predict model data.csv --top-k 3 -o top.csv --overwrite",
                "evaluate": "evaluate model data.csv",
                "evaluate --export report.html": "evaluate model data.csv --export report.html",
                "tune --precision 0.8": "tune model data.csv --precision 0.8 -o tuned",
                "info MODEL": "info model",
                "compare --methods lp,mlknn": f"compare {labels} --methods lp,mlknn",
            }
            for work, line in lines.items():
                command = [sys.executable, "-m", "mltorch", *line.split()]
                seconds = best_time(
                    lambda c=command, f=folder: subprocess.run(c, cwd=f, check=True, capture_output=True), 0.1
                )[0]
                yield {"command": work, "input": data.name, "seconds": seconds}
