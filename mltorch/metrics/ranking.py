"""Metrics of rankings, from one sort.

Every one is a sum over the relevant items of a row, and each term depends only on the item's group of tied
scores. ROC AUC and PR AUC are the same sums with the rows as the items.
"""

import torch

from mltorch.runtime.checks import check_choice
from mltorch.runtime.devices import runs_compiled

TIES = ("worst", "average", "mulan")


def _ascending(scores: torch.Tensor, stable: bool) -> torch.Tensor:
    if runs_compiled(scores.device) and not stable:  # NumPy's vectorised sort is several times faster
        return torch.from_numpy(scores.numpy().argsort(axis=1))
    return scores.argsort(dim=1, stable=True)


class Ranking:
    """Ranks the items of each row, highest score first. Every method returns one float64 value per row.

    Among tied items, "worst" puts the relevant ones last, "average" takes the expectation over all orders, and
    "mulan" lets the later column win.
    """

    def __init__(
        self, relevant: torch.Tensor, scores: torch.Tensor, ties: str, known: torch.Tensor | None, n_hits: int | None
    ) -> None:
        """Items that are not `known` are left out. Given `n_hits`, the relevant items, no GPU is waited for."""
        check_choice("ties", ties, TIES)
        self.average, self.n_items = ties == "average", scores.shape[1]
        if known is not None:  # below all others, where they change no rank
            scores = torch.where(known, scores.double().clamp(min=torch.finfo(torch.float64).min), -torch.inf)
        order = _ascending(scores, stable=ties == "mulan").flip(1)
        hits = relevant.gather(1, order).view(-1)
        passed = hits.cumsum(0)
        if runs_compiled(scores.device) or n_hits is None:
            places = hits.nonzero()[:, 0]  # of the relevant items, in order
        else:
            places = torch.searchsorted(passed, torch.arange(1, n_hits + 1, device=scores.device))
        self.row = places // self.n_items
        by_row_end = passed[self.n_items - 1 :: self.n_items]
        self.count = count = by_row_end.diff(prepend=by_row_end.new_zeros(1))
        first = (by_row_end - count)[self.row]
        own = torch.arange(len(places), device=scores.device)
        if ties == "mulan":
            start, stop, before, through = places, places + 1, own, own + 1
        else:
            ordered = scores.gather(1, order)
            opens = torch.ones_like(relevant)
            opens[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
            groups = opens.view(-1).cumsum(0)
            if runs_compiled(scores.device):
                starts = torch.nn.functional.pad(opens.view(-1), (0, 1), value=True).nonzero()[:, 0]
                start, stop = starts[groups[places] - 1], starts[groups[places]]
            else:
                start, stop = (torch.searchsorted(groups, groups[places], right=right) for right in (False, True))
            before, through = passed[start] - hits[start].long(), passed[stop - 1]
        self.n_relevant = count.double()
        self.n_known = torch.full_like(self.n_relevant, self.n_items) if known is None else known.sum(1).double()
        # For each relevant item:
        self.above, self.tied = start - self.row * self.n_items, (stop - start).double()
        self.relevant_above, self.relevant_tied = before - first, (through - before).double()
        self.nth = own - first
        self.worst_rank = self.above + (stop - start) - (through - own) + 1

    def _sum(self, terms: torch.Tensor) -> torch.Tensor:
        """Not by adding into one place for each row, which a GPU would do one term at a time."""
        if len(self.count) == 1 or not len(terms):
            return terms.sum().expand(len(self.count))
        return torch.segment_reduce(terms, "sum", lengths=self.count, unsafe=True, initial=0)

    def _ranks(self) -> torch.Tensor:
        return torch.arange(1, self.n_items + 1, dtype=torch.float64, device=self.row.device)

    def _mean_in_group(self, by_rank: torch.Tensor) -> torch.Tensor:
        totals = torch.nn.functional.pad(by_rank.cumsum(0), (1, 0))
        return (totals[self.above + self.tied.long()] - totals[self.above]) / self.tied

    def _gain(self, by_rank: torch.Tensor) -> torch.Tensor:
        """The sum of what each relevant item earns at its rank."""
        return self._sum(self._mean_in_group(by_rank) if self.average else by_rank[self.worst_rank - 1])

    def n_pairs(self) -> torch.Tensor:
        return self.n_relevant * (self.n_known - self.n_relevant)

    def ranking_loss(self) -> torch.Tensor:
        irrelevant_tied = (self.tied - self.relevant_tied) * (0.5 if self.average else 1)
        return self._sum(self.above - self.relevant_above + irrelevant_tied) / self.n_pairs().clamp(min=1)

    def one_error(self) -> torch.Tensor:
        return 1 - self.precision_at(1)

    def coverage(self) -> torch.Tensor:
        in_group = self.relevant_tied * (self.tied + 1) / (self.relevant_tied + 1) if self.average else self.tied
        return self._sum((self.above + in_group - 1) * (self.nth + 1 == self.n_relevant[self.row]))

    def average_precision(self) -> torch.Tensor:
        """NaN for a row with no relevant item. Under "worst", as in scikit-learn, tied items share the last rank."""
        if self.average:
            # At place j of its group, an item expects (j - 1) * density of the group's other relevant items above it.
            density = (self.relevant_tied - 1) / (self.tied - 1).clamp(min=1)
            terms = density + (self.relevant_above + 1 - density * (self.above + 1)) * self._mean_in_group(
                1 / self._ranks()
            )
        else:
            terms = (self.relevant_above + self.relevant_tied) / (self.above + self.tied)
        return self._sum(terms) / self.n_relevant

    def precision_at(self, k: int) -> torch.Tensor:
        return self._gain((self._ranks() <= k).double()) / self.n_known.clamp(max=k)

    def recall_at(self, k: int) -> torch.Tensor:
        return self._gain((self._ranks() <= k).double()) / self.n_relevant.clamp(min=1)

    def ndcg_at(self, k: int) -> torch.Tensor:
        discounts = (self._ranks() <= k) / (self._ranks() + 1).log2()
        return self._gain(discounts) / discounts.cumsum(0)[(self.n_relevant.long() - 1).clamp(min=0)]

    def roc_auc(self) -> torch.Tensor:
        """Whatever the tie rule, a tie counts half. NaN for a row that lacks either kind of item."""
        misordered = self.above - self.relevant_above + (self.tied - self.relevant_tied) / 2
        return 1 - self._sum(misordered) / self.n_pairs()


def weighted_areas(relevant: torch.Tensor, scores: torch.Tensor, weights: torch.Tensor, roc: bool) -> torch.Tensor:
    """`Ranking.roc_auc` or `Ranking.average_precision` where each item has a weight, in the same shape."""
    ordered, order = scores.contiguous().sort(dim=1)
    hits = (relevant * weights).gather(1, order)
    below, through = (torch.searchsorted(ordered, ordered, right=right) for right in (False, True))
    passed_hits, passed = (torch.nn.functional.pad(each.cumsum(1), (1, 0)) for each in (hits, weights.gather(1, order)))
    if roc:
        misses = passed - passed_hits
        terms = (misses.gather(1, below) + misses.gather(1, through)) / (2 * misses[:, -1:])
    else:
        terms = (passed_hits[:, -1:] - passed_hits.gather(1, below)) / (passed[:, -1:] - passed.gather(1, below))
    return torch.where(hits > 0, hits * terms, 0).sum(1) / passed_hits[:, -1]
