"""Fitted subproblems. A method asks a bank for tensors, and never learns which base learner is in it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
import torch

from mltorch.core.cloning import class_probabilities, predicted_classes, with_labels
from mltorch.core.powersets import LabelSets
from mltorch.core.queries import Queries
from mltorch.features.onehot import OneHot
from mltorch.runtime.devices import chunks, join_chunks, runs_compiled, to_device
from mltorch.runtime.sparse_rows import SparseRows
from mltorch.runtime.threads import map_threads, spans
from mltorch.trees.packed.predictor import Inputs, Predictor
from mltorch.trees.packed.walkers import walk_in_turn

THRESHOLD = 0.5


@dataclass
class TreeBank:
    """Trees, walked all at once on the device."""

    predictor: Predictor
    encoder: OneHot | None  # for scikit-learn's trees
    label_sets: LabelSets | None  # None for binary models

    has_own_decision: ClassVar[bool] = False

    @property
    def n_models(self) -> int:
        return self.predictor.n_models

    @property
    def n_slots(self) -> int:
        return self.predictor.n_slots

    @property
    def bytes_per_answer(self) -> int:
        return self.predictor.bytes_per_answer

    @property
    def bytes_per_row(self) -> int:
        encoded = len(self.encoder.sources) if self.encoder and not self.encoder.sparse else 0
        return 8 * (self.predictor.width + encoded) + self.bytes_per_answer

    def groups(self, inputs: Inputs, models: slice) -> list[slice]:
        """Cut `models` into as many at a time as the memory budget allows."""
        outputs = self.label_sets.sets.shape[1] if self.label_sets else 0
        each = len(inputs.X) * (self.bytes_per_answer + 8 * outputs)
        return chunks(models.stop, each, inputs.X.device, models.start)

    def inputs(self, queries: Queries) -> Inputs:
        features = queries.features
        if self.encoder:
            features = features._replace(matrix=self.encoder.transform(features.matrix))
        return self.predictor.inputs(features, queries.device, queries.threads)

    def positive(self, inputs: Inputs, models: slice) -> torch.Tensor:
        """Each binary model's probability: (models, rows)."""
        return self.predictor.positive(inputs, models)

    def decided(self, inputs: Inputs, models: slice, chances: torch.Tensor) -> torch.Tensor:
        """Whether each binary model says yes, given what `positive` gave."""
        return chances >= THRESHOLD

    def best_sets(self, inputs: Inputs, models: slice) -> torch.Tensor:
        """Each model's most probable label set: (models, rows, outputs)."""
        assert self.label_sets
        return self.label_sets.decode(self.predictor.best_class(inputs, models), models)

    def marginals(self, inputs: Inputs, models: slice) -> torch.Tensor:
        """For each output, the summed probability of the sets that have it: (models, rows, outputs)."""
        return self.predictor.mean_rows(inputs, models, self._marginals)

    @cached_property
    def _marginals(self) -> SparseRows:
        packed = self.predictor.packed
        assert self.label_sets and packed.distributions is not None
        table, sets = packed.distributions, self.label_sets.sets
        starts = self.label_sets.starts[packed.answer_trees // self.predictor.trees_per_model]
        classes = table.indices + np.repeat(starts, np.diff(table.indptr))
        if not ((classes >= 0) & (classes < sets.shape[0])).all():
            raise ValueError("a tree answers with a label set that does not exist")
        summed = sp.csr_array((table.data, classes, table.indptr), shape=(table.shape[0], sets.shape[0])) @ sets
        summed.data = summed.data.round(14).clip(max=1)  # so that equal sums are equal
        return SparseRows(summed)


@dataclass
class EstimatorBank:
    """Any other classifiers. They predict on the CPU, and their outputs are stacked on the device."""

    models: list[Any]  # an int stands for a model that always answers that class
    slots: list[np.ndarray]  # the label slots that each model reads
    n_slots: int
    encoder: OneHot
    label_sets: LabelSets | None
    has_own_decision: bool  # whether to ask `predict`; else the probabilities decide, and a binary tie is positive

    bytes_per_answer: ClassVar[int] = 16

    @property
    def n_models(self) -> int:
        return len(self.models)

    @property
    def bytes_per_row(self) -> int:
        classes = self.label_sets.most_classes if self.label_sets else 2
        return 8 * (self.n_slots + classes + (0 if self.encoder.sparse else len(self.encoder.sources)))

    def groups(self, inputs: Inputs, models: slice) -> list[slice]:
        return spans(models.stop, 64, models.start)

    def inputs(self, queries: Queries) -> Inputs:
        features = queries.features
        labels = torch.zeros(features.n_rows, self.n_slots, dtype=torch.float64, device=queries.device)
        return Inputs(labels, labels, features.has_unknown, queries.threads, self.encoder.transform(features.matrix))

    def positive(self, inputs: Inputs, models: slice) -> torch.Tensor:
        def ask(model: int, X: Any) -> np.ndarray:
            classes, shares = class_probabilities(self.models[model], X)
            return shares[:, classes == 1].sum(1, np.float64)

        return self._stack(inputs, models, ask)

    def decided(self, inputs: Inputs, models: slice, chances: torch.Tensor) -> torch.Tensor:
        return self._best_classes(inputs, models) == 1 if self.has_own_decision else chances >= THRESHOLD

    def best_sets(self, inputs: Inputs, models: slice) -> torch.Tensor:
        assert self.label_sets
        return self.label_sets.decode(self._best_classes(inputs, models), models)

    def marginals(self, inputs: Inputs, models: slice) -> torch.Tensor:
        assert self.label_sets
        sets, starts = self.label_sets.sets, self.label_sets.starts

        def ask(model: int, X: Any) -> np.ndarray:
            classes, shares = class_probabilities(self.models[model], X)
            return shares @ sets[starts[model] + classes]

        return self._stack(inputs, models, ask).clamp_(0, 1)

    def _best_classes(self, inputs: Inputs, models: slice) -> torch.Tensor:
        def ask(model: int, X: Any) -> np.ndarray:
            if self.has_own_decision:
                return predicted_classes(self.models[model], X)
            classes, shares = class_probabilities(self.models[model], X)
            return classes[shares.argmax(1)]

        return self._stack(inputs, models, ask)

    def _stack(self, inputs: Inputs, models: slice, ask: Callable[[int, Any], np.ndarray]) -> torch.Tensor:
        labels = inputs.labels.cpu().numpy()
        answers = map_threads(
            lambda model: ask(model, with_labels(inputs.on_cpu, labels[:, self.slots[model]])),
            range(models.start, models.stop),
            inputs.threads if len(labels) > 100 else 1,
        )
        return to_device(np.stack(answers), inputs.labels.device)


type Bank = TreeBank | EstimatorBank


def ask_all(bank: Bank, question: Any, inputs: Inputs, models: slice | None = None) -> torch.Tensor:
    """One of the bank's methods for `models`, by default all, a group at a time."""
    parts = [question(inputs, group) for group in bank.groups(inputs, models or slice(0, bank.n_models))]
    return join_chunks(parts)


def ask_binary(bank: Bank, inputs: Inputs, models: slice | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    """The decisions and probabilities of binary models, by default all: both (models, rows)."""
    models = models or slice(0, bank.n_models)
    chances = ask_all(bank, bank.positive, inputs, models)
    return bank.decided(inputs, models, chances), chances


def ask_in_turn(bank: Bank, inputs: Inputs, slots: np.ndarray) -> torch.Tensor:
    """Binary models that read earlier ones' decisions, asked a row of `slots` at a time.

    `slots` is (steps, chains), and gives each model a slot of its own in `inputs.labels`, where its decisions are
    left. Returns the probabilities: (slots, rows).
    """
    can_compile = runs_compiled(inputs.X.device) and not inputs.has_unknown
    if can_compile and isinstance(bank, TreeBank) and bank.predictor.trees_per_model == 1:
        return walk_in_turn(bank.predictor.packed, inputs.X, slots, THRESHOLD, inputs.threads)
    decided, n_chains = inputs.labels.T, slots.shape[1]
    out = decided.new_empty(decided.shape)
    for step, own in enumerate(to_device(slots, decided.device).unbind()):
        models = slice(step * n_chains, (step + 1) * n_chains)
        out.index_copy_(0, own, chances := bank.positive(inputs, models))
        decided.index_copy_(0, own, bank.decided(inputs, models, chances).double())
    return out
