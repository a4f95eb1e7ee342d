"""Writes the files of the current formats: python -m tests.stored.write

Run it once when a format's version goes up. The files of earlier versions stay, and are never written again.
"""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from mltorch import C45Classifier, compare, save_model, tune_model
from mltorch.datasets import Dataset, load, make_synthetic
from mltorch.evaluation import store
from mltorch.persistence import files
from tests.helpers import ALL, make, mixed_data

if __name__ == "__main__":
    here, (X, Y) = Path(__file__).parent, mixed_data(40)
    if not (folder := here / f"models-{files.FORMAT}").exists():
        folder.mkdir()
        models = {spec.replace("br:tune", "tuned:").partition(":")[0]: make(spec) for spec in ALL}
        models |= {"cart": make("cc", "cart"), "sklearn-forest": make("lp:estimator__n_estimators=3", "forest")}
        models = {name: model.fit(X, Y) for name, model in models.items()} | {
            "c45": C45Classifier().fit(X, np.array(["u", "v"])[Y[:, 0]])
        }
        models["calibrated"] = make("ridge:n_components=20").fit(*mixed_data(200))
        models["search"] = make("mlknn:k=3|5").fit(X, Y)
        models["required"] = tune_model(models["ridge"], *mixed_data(100, seed=1), precision=0.7)
        X = X.assign(
            sku=range(40),
            sold=pd.date_range("2024-01-01", periods=40, freq="5D").strftime("%d/%m/%Y"),
            mass=[f"{row},5 kg" for row in range(40)],
            note=[f"item {row} is {'very ' * y}good" for row, y in enumerate(Y[:, 0])],
        )
        models["kinds"] = make("ridge").fit(X, [np.array(list("pqrs"))[row == 1].tolist() for row in Y])
        X = X.assign(
            title=[f"{'fine' if y else 'plain'} thing" for y in Y[:, 1]], shop=[f"s{row % 35}" for row in range(40)]
        )
        data = Dataset(load(X.assign(y=1), labels="y", text="title", nominal="shop").X, Y, parents={"y3": ["y0"]})
        models["texts"] = make("linear").fit(data.X, data.Y)
        X = X.assign(
            shipped=pd.date_range("2024-01-03", periods=40, freq="127h").strftime("%Y-%m-%dT%H:%M:%S+02:00"),
            customer_id=[700 + row % 6 for row in range(40)],
            postcode=[
                f"{('LS', 'BT')[y]}{row % 3 + 1} {row % 10}A{'BDEFGHJ'[row % 7]}" for row, y in enumerate(Y[:, 2])
            ],
            keywords=[f"{('red', 'blue')[y]}, {('hat', 'bag', 'cap')[row % 3]}" for row, y in enumerate(Y[:, 3])],
            discount=[f"{row % 9 * 5}%" for row in range(40)],
        )
        models |= {"derived-ridge": make("ridge").fit(X, Y), "derived-br": make("br").fit(X, Y)}
        rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=1000, freq="h")
        drifting = pd.DataFrame({"a": rng.normal(X["a"].mean(), X["a"].std(), 1000), "shipped": times})
        is_high = drifting["a"].to_numpy() > X["a"].mean()
        drifting_labels = np.column_stack([is_high, is_high ^ (np.arange(1000) >= 880)])
        # One small member keeps the file small.
        with patch("mltorch.methods.auto.choose_members", lambda _: {"ridge": make("ridge:n_components=40")}):
            models["drift"] = make("default").fit(drifting, drifting_labels)
        assert models["drift"].drifted_labels_.tolist() == [1]
        X = X.join(pd.DataFrame(rng.poisson(0.15, (40, 60)) * rng.integers(1, 4, (40, 1))).add_prefix("term "))
        models["terms"] = make("ridge").fit(X.filter(like="term "), Y)
        assert models["terms"].scaler_.normalized is not None
        for name, model in models.items():
            save_model(model, folder / f"{name}.mltorch")
        X.to_csv(folder / "rows.csv", index=False)
        np.savez_compressed(
            folder / "answers.npz",
            **{
                f"{name} {method}": getattr(model, method)(X)
                for name, model in models.items()
                for method in ("predict", "predict_proba")
            },
        )
    if not (folder := here / f"study-{store.FORMAT}").exists():
        compare(make_synthetic(60), "br,lp", folds=2, out=folder)
