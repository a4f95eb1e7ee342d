import sys
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
import torch.distributed
import torchmetrics
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics as sk
from sklearn.ensemble import RandomForestClassifier

from mltorch import metrics
from mltorch.runtime import devices
from tests.helpers import numeric_data


def sample(seed, n_rows=25, n_labels=5, levels=4):
    """With tied scores, an empty row and a full one."""
    rng = np.random.default_rng(seed)
    Y, P = rng.random((2, n_rows, n_labels)) < 0.35
    Y[0], Y[1] = False, True
    return Y.astype(int), P.astype(int), rng.integers(0, levels, Y.shape) / levels


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 9), st.sampled_from([1, 3, 1000]))
def test_equal_scikit_learns(seed, n_labels, levels):
    Y, P, S = sample(seed, n_labels=n_labels, levels=levels)
    filled, settled = Y.any(axis=1), ~Y.any(axis=1) & ~P.any(axis=1)
    expected = {
        "hamming_loss": sk.hamming_loss(Y, P),
        "subset_accuracy": sk.accuracy_score(Y, P),
        "ranking_loss": sk.label_ranking_loss(Y, S),
        "coverage": sk.coverage_error(Y, S) - filled.mean(),
        "average_precision": sk.label_ranking_average_precision_score(Y[filled], S[filled]),
        "one_error": np.mean([not y[s == s.max()].all() for y, s in zip(Y, S, strict=True)]),
        "jaccard": sk.jaccard_score(Y, P, average="samples", zero_division=1),
    }
    for name, theirs in {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}.items():
        expected[f"example_{name}"] = theirs(Y, P, average="samples", zero_division=0) + settled.mean()
        expected |= {f"{mean}_{name}": theirs(Y, P, average=mean, zero_division=0) for mean in ("micro", "macro")}
    for mean in ("micro", "macro"):
        expected[f"{mean}_roc_auc"] = sk.roc_auc_score(Y, S, average=mean)
        expected[f"{mean}_pr_auc"] = sk.average_precision_score(Y, S, average=mean)
    assert metrics.evaluate(Y, P, S, metrics=expected) == pytest.approx(expected)
    for name, value in expected.items():
        assert getattr(metrics, name)(Y, S if metrics.evaluator.needs_scores(name) else P) == pytest.approx(value)
    assert metrics.average_precision(Y, S, empty_rows="one") == pytest.approx(
        sk.label_ranking_average_precision_score(Y, S)
    )
    assert metrics.ndcg_at_k(Y, S, 3, ties="average") == pytest.approx(sk.ndcg_score(Y, S, k=3))
    assert metrics.coverage(Y, S, normalize=True) == pytest.approx(expected["coverage"] / n_labels)


def by_definition(hits):
    """From a row's labels in ranked order."""
    ranks = np.flatnonzero(hits) + 1
    pairs = sum(not hits[above] for rank in ranks for above in range(rank - 1))
    return {
        "ranking_loss": pairs / max(1, len(ranks) * (len(hits) - len(ranks))),
        "one_error": 1 - hits[0],
        "coverage": ranks.max() - 1,
        "average_precision": np.mean(np.arange(1, len(ranks) + 1) / ranks),
        "precision_at_2": hits[:2].mean(),
        "ndcg_at_3": (1 / np.log2(ranks[ranks <= 3] + 1)).sum()
        / (1 / np.log2(np.arange(min(3, len(ranks))) + 2)).sum(),
    }


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=2, max_size=6).filter(
        lambda row: any(y for y, _ in row)
    )
)
def test_tie_rules_by_trying_every_order(row):
    y, s = np.array(row).T
    orders = [list(order) for order in permutations(range(len(y))) if (np.diff(s[list(order)]) <= 0).all()]
    every = pd.DataFrame([by_definition(y[order]) for order in orders])

    def found(ties):
        return metrics.evaluate([y], None, [s], metrics=every.columns, ties=ties)

    assert found("average") == pytest.approx(every.mean().to_dict())
    assert found("mulan") == pytest.approx(by_definition(y[max(orders)]))
    worst = {name: every[name].min() if metrics.greater_is_better(name) else every[name].max() for name in every}
    assert found("worst") | {"average_precision": 0} == pytest.approx(
        worst | {"average_precision": 0}
    )  # which is scikit-learn's


def test_tied_scores_are_not_rewarded_and_a_label_that_never_occurs_is_not_punished():
    Y = np.array([[1, 0, 0], [0, 1, 0]])
    assert metrics.evaluate(Y, None, np.ones((2, 3)), metrics=["ranking_loss", "one_error", "coverage"]) == {
        "ranking_loss": 1,
        "one_error": 1,
        "coverage": 2,
    }
    assert metrics.macro_f1(Y, Y) == metrics.macro_roc_auc(Y, Y) == metrics.macro_pr_auc(Y, Y) == 1


def test_containers_chunks_and_scale_change_nothing(monkeypatch):
    Y, P, S = sample(0)
    expected = metrics.evaluate(Y, P, S)
    assert list(expected) == list(metrics.ALL_METRICS)
    monkeypatch.setattr(devices, "CPU_CHUNK_BYTES", 700)
    assert metrics.evaluate(
        sp.csr_array(Y), pd.DataFrame(P.astype(np.uint16)), np.asfortranarray(40 * S - 20)
    ) == pytest.approx(expected)
    tensors = metrics.evaluate(
        torch.tensor(Y).bool().T.contiguous().T,
        torch.tensor(P).float(),
        torch.tensor(S, dtype=torch.bfloat16, requires_grad=True),
    )
    assert {name: value.item() for name, value in tensors.items()} == pytest.approx(expected)


def test_bad_input_is_named():
    Y, P, S = sample(0)
    for arguments, options, message in [
        ((pd.DataFrame(Y), pd.DataFrame(P).iloc[:, ::-1]), {}, "different orders"),
        ((Y, S), {}, "predictions must hold only 0 and 1"),
        ((-Y, P), {}, "Y must hold only 0 and 1, got -1"),
        ((Y, P[1:]), {}, r"shape \(24, 5\), but the true labels have \(25, 5\)"),
        ((Y, None, np.where(Y, np.nan, S)), {}, "NaN"),
        ((Y, P), {"metrics": ["coverage"]}, "coverage needs scores"),
        ((Y, P), {"metrics": ["haming_loss"]}, "Did you mean 'hamming_loss'"),
        ((Y, P, S), {"ties": "best"}, "ties must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            metrics.evaluate(*arguments, **options)


def test_the_label_report_equals_scikit_learns():
    Y, P, S = sample(1)
    report = metrics.label_report(Y, P, S, label_names="abcde")
    assert_allclose(
        report[["precision", "recall", "f1", "support"]].T, sk.precision_recall_fscore_support(Y, P, average=None)
    )
    assert_allclose(report["roc_auc"], sk.roc_auc_score(Y, S, average=None))
    assert report.loc["c", "pr_auc"] == pytest.approx(sk.average_precision_score(Y[:, 2], S[:, 2]))


def test_scorers_take_scikit_learns_own_estimators():
    X, Y = numeric_data()
    Y = np.column_stack([Y, np.zeros(len(Y), int)])
    forest = RandomForestClassifier(5, max_depth=2, random_state=0).fit(X, Y)
    scores = np.column_stack([1 - each[:, 0] for each in forest.predict_proba(X)])
    assert metrics.scorer("ranking_loss")(forest, X, Y) == pytest.approx(-sk.label_ranking_loss(Y, scores.round(12)))
    assert metrics.scorer("subset_accuracy")(forest, X, Y) == forest.score(X, Y)


def collection():
    from mltorch.metrics import classes

    kinds = [kind for name, kind in vars(classes).items() if not name.startswith("_") and hasattr(kind, "key")]
    made = [
        kind(5) if issubclass(kind, classes._LabelMetric) else kind(3) if kind.key.endswith("_at_1") else kind()
        for kind in kinds
    ]
    assert {each.key for each in made} == {
        name for name in metrics.ALL_METRICS if not name.endswith(("_at_1", "_at_5"))
    }
    return torchmetrics.MetricCollection({each.key: each for each in made})


def accumulate(Y, S):
    together = collection()
    for scores, true in zip(torch.tensor(S).split(7), torch.tensor(Y).split(7), strict=True):
        if len(true):
            together.update(scores, true)
    return {name: value.item() for name, value in together.compute().items()}


def test_classes_accumulate_even_after_a_first_batch_on_which_they_agree():
    Y, _, S = sample(2, 60)
    S[:7] = Y[:7]
    found = accumulate(Y, S)
    assert found == pytest.approx(metrics.evaluate(Y, S >= 0.5, S, metrics=found))


def test_classes_refuse_logits_without_a_threshold():
    logits, true = torch.tensor([[-2.0, 0.2]]), torch.tensor([[0, 1]])
    assert metrics.HammingLoss(threshold=0)(logits, true) == 0
    with pytest.raises(ValueError, match="pass threshold=0"):
        metrics.HammingLoss()(logits, true)


def _process(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    Y, _, S = sample(3, 60)
    own = slice(0, 23) if rank else slice(23, None)
    torch.save(accumulate(Y[own], S[own]), f"{folder}/{rank}")
    for empty_rank, dtype in ((0, np.float64), (1, np.float16)):
        row_count = 0 if rank == empty_rank else len(Y)
        torch.save(accumulate(Y[:row_count], S[:row_count].astype(dtype)), f"{folder}/{rank}-{empty_rank}")
    torch.distributed.destroy_process_group()


def test_classes_accumulate_across_two_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(_process, (tmp_path,), nprocs=2)
    Y, _, S = sample(3, 60)
    for name in ("0", "1", "0-0", "1-0", "0-1", "1-1"):  # The rank, then the rank that had no batch.
        found = torch.load(tmp_path / name)
        assert found == pytest.approx(metrics.evaluate(Y, S >= 0.5, S, metrics=found))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_top_metrics_keep_a_sparse_tensor_sparse(layout):
    row_count, label_count = 100_000, 1_500_000  # 600 GB as a dense float32 tensor.
    rows = torch.arange(row_count)
    Y = torch.sparse_coo_tensor(torch.stack([rows, 15 * rows]), torch.ones(row_count), (row_count, label_count))
    Y, top_labels = Y.to_sparse(layout=layout), (15 * rows + rows % 4)[:, None]
    weights = metrics.inverse_propensities(Y)
    assert weights.shape == (label_count,) and weights[0] < weights[1]
    result = metrics.evaluate_top(Y, top_labels, metrics=["precision_at_1", "ps_precision_at_1"], weights=weights)
    assert result == pytest.approx({"precision_at_1": 0.25, "ps_precision_at_1": 0.25})
