"""Which columns no longer look as they did in training."""

import numpy as np
import pandas as pd
from scipy.special import chdtri

from mltorch.core.profile import Profile
from mltorch.features.schema import Schema

_LEAST_PSI = 0.2
_FALSE_ALARMS = 0.01  # the chance that any column of unchanged data is named


def drift_table(schema: Schema, profile: Profile, histograms: np.ndarray) -> pd.DataFrame:
    """Each column's population stability index, from the highest, less what chance alone would give.

    That of a text is the mean over its commonest words, and that of a vector over its elements. A column with derived
    features has that of the feature which drifted most.
    """
    both = np.stack([profile.histograms, histograms])
    sizes, pooled = both.sum(axis=2, keepdims=True), both.sum(axis=0) / both.sum(axis=(0, 2))[:, None]
    before, now = (both + pooled) / (sizes + 1)  # each side gets one row of the two together, so that no share is 0
    psi = ((now - before) * np.log(now.clip(1e-300) / before.clip(1e-300))).sum(axis=1)
    noise, freedom = (1 / sizes).sum(axis=0)[:, 0], ((pooled > 0).sum(axis=1) - 1).clip(1)
    chi_squared = ((both - sizes * pooled) ** 2 / (sizes * pooled).clip(1e-300)).sum(axis=(0, 2))
    places, names = schema.columns_of(profile.watched)
    # Each derived feature is tested by itself, and a column's other features together.
    tests = np.where(profile.watched >= schema.derived_start, profile.watched, -1)
    test_count = len(set(zip(places.tolist(), tests.tolist(), strict=True)))
    by_feature = {
        "psi": (psi - noise * freedom).clip(0),
        "excess": chi_squared - chdtri(freedom, _FALSE_ALARMS / max(1, test_count)),
        "missing_in_training": both[0, :, -1] / sizes[0, :, 0],
        "missing": both[1, :, -1] / sizes[1, :, 0],
    }
    by_test = pd.DataFrame(by_feature).groupby([places, tests]).mean()
    by_test["drifted"] = (by_test.pop("excess") > 0) & (by_test["psi"] >= _LEAST_PSI)
    table = by_test.groupby(level=0).agg(
        {"psi": "max", "missing_in_training": "first", "missing": "first", "drifted": "any"}
    )
    table = table.set_axis(pd.Index(names, name="column"))
    return table.sort_values(["drifted", "psi"], ascending=False, kind="stable")
