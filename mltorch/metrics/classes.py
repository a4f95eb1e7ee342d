"""The metrics as `torchmetrics.Metric` classes, which accumulate over batches and across processes.

As everywhere in torchmetrics, `update` takes the model's output first and the true labels second. Every class takes
`ignore_index`, the value in `target` that marks an unknown label. NaN always does.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat
from torchmetrics.utilities.distributed import gather_all_tensors

from mltorch.metrics.distributed import Gather, gather_batches
from mltorch.metrics.evaluator import Evaluator, greater_is_better, needs_scores
from mltorch.metrics.ranking import TIES
from mltorch.metrics.sets import ZERO_DIVISIONS, Counts, mean_over_labels
from mltorch.runtime.checks import check_choice, check_integer
from mltorch.runtime.devices import CPU, deliver, has_float64

_FRACTION = 2.0**36


class _BaseMetric(Metric):
    """Starts on PyTorch's default device, as torchmetrics' classes do, or on the CPU if that holds no data ("meta")."""

    is_differentiable = False
    full_state_update = False
    key: str  # the metric's name in `evaluate`

    def __init__(self, **kwargs: Any) -> None:
        default_device = torch.get_default_device()
        with CPU if default_device.type == "meta" else default_device:
            super().__init__(**kwargs)


class _Accumulator(_BaseMetric):
    """Its sums are kept as whole numbers and fractions in int64, which every device has, and which no cast rounds."""

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "key"):
            cls.higher_is_better = greater_is_better(cls.key)

    def __init__(self, shape: tuple[int, ...], threshold: float | None, options: dict[str, Any], **kwargs: Any) -> None:
        options = options | {"ignore_index": kwargs.pop("ignore_index", None)}
        super().__init__(**kwargs)
        check_choice("zero_division", options.get("zero_division"), ZERO_DIVISIONS)
        self.threshold, self.options = threshold, options
        # A MetricCollection merges metrics whose states have one name and are equal after the first batch.
        self._state = "_".join([self.key, *map(str, options.values()), str(threshold)]).translate(
            str.maketrans(".-+", "_mp")
        )
        self.add_state(
            self._state, torch.zeros((2, *shape), dtype=torch.int64, device=self.device), dist_reduce_fx="sum"
        )

    def _evaluator(self, preds: torch.Tensor, target: torch.Tensor) -> Evaluator:
        if needs_scores(self.key):
            return Evaluator(target, None, preds, **self.options)
        if self.threshold is None and not ((preds >= 0) & (preds <= 1)).all():
            raise ValueError("preds must be 0/1 or probabilities. For logits, pass threshold=0.")
        return Evaluator(target, preds >= (0.5 if self.threshold is None else self.threshold), None, **self.options)

    def _add(self, sums: Sequence[torch.Tensor]) -> None:
        state, added = getattr(self, self._state), torch.stack(list(sums))
        parts = torch.stack([added.floor(), (added % 1 * _FRACTION).round()]).long()
        setattr(self, self._state, state + (parts if has_float64(state.device) else parts.to(state.device)))

    def _sums(self) -> torch.Tensor:
        state = getattr(self, self._state)
        whole, fraction = (state if has_float64(state.device) else state.to(CPU)).double()
        return whole + fraction / _FRACTION


class _RowMean(_Accumulator):
    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        self._add(self._evaluator(preds, target).row_sums(self.key))

    def compute(self) -> torch.Tensor:
        return deliver(torch.div(*self._sums()), self.device)


class _SetMetric(_RowMean):
    def __init__(self, threshold: float | None = None, *, zero_division: int | None = None, **kwargs: Any) -> None:
        """A label is predicted from `threshold`. By default that is 0.5, and `preds` must lie in [0, 1]."""
        super().__init__((2,), threshold, {"zero_division": zero_division}, **kwargs)


class _RankingMetric(_RowMean):
    def __init__(self, *, ties: str = "worst", empty_rows: str = "skip", **kwargs: Any) -> None:
        check_choice("ties", ties, TIES)
        super().__init__((2,), None, {"ties": ties, "empty_rows": empty_rows}, **kwargs)


class _TopKMetric(_RankingMetric):
    def __init__(self, k: int, **kwargs: Any) -> None:
        self.key = f"{self.key.removesuffix('1')}{check_integer('k', k, 1)}"
        super().__init__(**kwargs)


class _LabelMetric(_Accumulator):
    def __init__(
        self, num_labels: int, threshold: float | None = None, *, zero_division: int | None = None, **kwargs: Any
    ) -> None:
        """A label is predicted from `threshold`. By default that is 0.5, and `preds` must lie in [0, 1]."""
        super().__init__(
            (3, check_integer("num_labels", num_labels, 1)), threshold, {"zero_division": zero_division}, **kwargs
        )
        self.num_labels = num_labels

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        counts = self._evaluator(preds, target).label_counts
        if len(counts.true) != self.num_labels:
            raise ValueError(f"target has {len(counts.true)} labels, but num_labels is {self.num_labels}.")
        self._add(counts)

    def compute(self) -> torch.Tensor:
        return deliver(mean_over_labels(self.key, Counts(*self._sums()), self.options["zero_division"]), self.device)


class _CurveMetric(_BaseMetric):
    """Exact, and so keeps every batch."""

    higher_is_better = True
    scores: list[torch.Tensor]
    relevant: list[torch.Tensor]

    def __init__(self, *, ignore_index: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ignore_index = ignore_index
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("relevant", [], dist_reduce_fx="cat")

    def update(self, preds: torch.Tensor, target: torch.Tensor) -> None:
        batch = Evaluator(target, None, preds, ignore_index=self.ignore_index)
        relevant = batch.true.to(torch.int8)
        self.scores.append(deliver(batch.scores.clone(), batch.home))
        self.relevant.append(
            (relevant if batch.known is None else relevant.masked_fill_(~batch.known, -1)).to(batch.home)
        )

    def sync(self, dist_sync_fn: Gather | None = None, *args: Any, **kwargs: Any) -> None:
        """As `Metric.sync`, also if some ranks have had no batch."""
        super().sync(partial(gather_batches, dist_sync_fn or gather_all_tensors), *args, **kwargs)

    def compute(self) -> torch.Tensor:
        everything = Evaluator(dim_zero_cat(self.relevant), None, dim_zero_cat(self.scores), ignore_index=-1)
        return deliver(everything.value(self.key), everything.home)


class HammingLoss(_SetMetric):
    """Accumulates `hamming_loss`."""

    key = "hamming_loss"


class SubsetAccuracy(_SetMetric):
    """Accumulates `subset_accuracy`."""

    key = "subset_accuracy"


class ExamplePrecision(_SetMetric):
    """Accumulates `example_precision`."""

    key = "example_precision"


class ExampleRecall(_SetMetric):
    """Accumulates `example_recall`."""

    key = "example_recall"


class ExampleF1(_SetMetric):
    """Accumulates `example_f1`."""

    key = "example_f1"


class Jaccard(_SetMetric):
    """Accumulates `jaccard`."""

    key = "jaccard"


class MicroPrecision(_LabelMetric):
    """Accumulates `micro_precision`."""

    key = "micro_precision"


class MicroRecall(_LabelMetric):
    """Accumulates `micro_recall`."""

    key = "micro_recall"


class MicroF1(_LabelMetric):
    """Accumulates `micro_f1`."""

    key = "micro_f1"


class MacroPrecision(_LabelMetric):
    """Accumulates `macro_precision`."""

    key = "macro_precision"


class MacroRecall(_LabelMetric):
    """Accumulates `macro_recall`."""

    key = "macro_recall"


class MacroF1(_LabelMetric):
    """Accumulates `macro_f1`."""

    key = "macro_f1"


class RankingLoss(_RankingMetric):
    """Accumulates `ranking_loss`."""

    key = "ranking_loss"


class OneError(_RankingMetric):
    """Accumulates `one_error`."""

    key = "one_error"


class Coverage(_RankingMetric):
    """Accumulates `coverage`."""

    key = "coverage"


class AveragePrecision(_RankingMetric):
    """Accumulates `average_precision`."""

    key = "average_precision"


class NormalizedCoverage(_RankingMetric):
    """Accumulates `coverage` over the number of labels."""

    key = "normalized_coverage"


class PrecisionAtK(_TopKMetric):
    """Accumulates `precision_at_k`."""

    key = "precision_at_1"


class NDCGAtK(_TopKMetric):
    """Accumulates `ndcg_at_k`."""

    key = "ndcg_at_1"


class MicroROCAUC(_CurveMetric):
    """Accumulates `micro_roc_auc`."""

    key = "micro_roc_auc"


class MacroROCAUC(_CurveMetric):
    """Accumulates `macro_roc_auc`."""

    key = "macro_roc_auc"


class MicroPRAUC(_CurveMetric):
    """Accumulates `micro_pr_auc`."""

    key = "micro_pr_auc"


class MacroPRAUC(_CurveMetric):
    """Accumulates `macro_pr_auc`."""

    key = "macro_pr_auc"
