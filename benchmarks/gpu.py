"""A GPU beside the CPU of the same machine, on mediamill."""

from functools import partial

import numpy as np
import torch

from benchmarks.harness import Rows, best_time, first_fold
from mltorch import CalibratedLabelRanking, MLkNN, cross_validate, metrics
from mltorch.datasets import load
from mltorch.evaluation.doctor import check_devices
from mltorch.methods.specs import make_method
from mltorch.runtime.devices import CPU

METHODS = ("default", "ridge", "mlp", "mlknn", "iblr", "boosting", "linear", "br", "clr", "cc")


def methods(device: str) -> Rows:
    """Seconds to fit one fold and to predict all rows, on each choice of device."""
    split, X = first_fold("mediamill"), load("mediamill").X.to_numpy()
    for name in METHODS:
        fits, predictions, scores = [], [], []
        for choice in ("cpu", device, "auto"):
            model = make_method(name).set_params(device=choice)
            if "random_state" in model.get_params():
                model.set_params(random_state=0)
            fits.append(best_time(partial(model.fit, split.X, split.Y))[0])
            seconds, found = best_time(partial(model.predict_proba, X))
            predictions.append(seconds)
            scores.append(found)
        yield {
            "Method": name,
            "Fit (s): CPU / GPU / auto": " / ".join(map("{:.2f}".format, fits)),
            "Predict (s): CPU / GPU / auto": " / ".join(map("{:.2f}".format, predictions)),
            "Largest gap in scores": f"{np.abs(scores[0] - scores[1]).max():.0e}".replace("0e+00", "0"),
        }


def goals(device: str) -> Rows:
    """The checks of `mltorch doctor` at full size, and then the goals that are set in seconds, for an H100."""
    for check in check_devices([CPU, torch.device(device)], 43_907):
        if check.device != "cpu":
            yield {
                "work": check.work + (check.fault and f" ({check.fault})"),
                "seconds": check.seconds,
                "speed-up": check.speed_up,
            }
    data = load("mediamill")
    X = data.X.to_numpy()
    folds = best_time(lambda: cross_validate(MLkNN(device=device), X, data.Y, metrics=["hamming_loss"]), 10)[0]
    yield {"work": "Ten-fold MLkNN", "seconds": folds, "limit": 2}
    ridge, split = make_method("ridge").set_params(device=device), first_fold("mediamill")
    fold = best_time(lambda: ridge.fit(split.X, split.Y).predict(split.X_test), 3)[0]
    yield {"work": "A fold of ridge", "seconds": fold, "limit": 0.5}
    model = CalibratedLabelRanking(device=device).fit(X, data.Y)
    seconds, outputs = best_time(lambda: model.predict_with_scores(torch.tensor(X, device=device)), 5)
    yield {"work": "CLR predicts all rows", "seconds": seconds, "limit": 1}
    Y = torch.tensor(data.Y, device=device)
    yield {"work": "All metrics", "seconds": best_time(lambda: metrics.evaluate(Y, *outputs))[0], "limit": 0.01}
