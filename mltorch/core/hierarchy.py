"""Labels that imply others: a child is never relevant without its parents, nor scored above them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from mltorch.columns.parents import depths
from mltorch.runtime.devices import DeviceCache


@dataclass
class Hierarchy(DeviceCache):
    pairs: np.ndarray  # of a child and a parent
    n_labels: int

    @cached_property
    def _ordered(self) -> np.ndarray:
        """The children and the parents, from the top down."""
        return np.ascontiguousarray(self.pairs[self._depths.argsort(kind="stable")].T)

    @cached_property
    def _depths(self) -> np.ndarray:
        return depths(self.pairs, self.n_labels)[self.pairs[:, 0]]

    def _levels(self, device: torch.device) -> tuple[torch.Tensor, ...]:
        return self.on(device, "_ordered").split(np.bincount(self._depths)[1:].tolist(), dim=1)

    def capped(self, scores: torch.Tensor) -> torch.Tensor:
        """In place: each score lowered to the least of its parents'."""
        for children, parents in self._levels(scores.device):
            scores.scatter_reduce_(1, children.expand(len(scores), -1), scores[:, parents], "amin")
        return scores

    def raise_parents(self, scores: torch.Tensor) -> torch.Tensor:
        """Return the scores with each parent's above its children's, so that no threshold or rank separates them."""
        scores = scores.clone()
        for children, parents in reversed(self._levels(scores.device)):
            above_children = torch.nextafter(scores[:, children], scores.new_full((), torch.inf))
            scores.scatter_reduce_(1, parents.expand(len(scores), -1), above_children, "amax")
        return scores

    def closed(self, relevant: torch.Tensor) -> torch.Tensor:
        """With the ancestors of every relevant label."""
        marks = relevant.int()
        for children, parents in reversed(self._levels(marks.device)):
            marks.index_add_(1, parents, marks[:, children].clamp_(max=1))
        return marks > 0

    def check(self) -> None:
        """Raise ValueError unless a hierarchy read from a file is one."""
        if self.pairs.shape[1:] != (2,) or not 0 <= self.pairs.min() <= self.pairs.max() < self.n_labels:
            raise ValueError("its hierarchy does not fit its labels")
