"""Assignment of texts to cross-validation folds."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import ArrayLike

from sbb_lens.defaults import FOLD_COUNT
from sbb_lens.errors import InputError
from sbb_lens.loaders.labelled import check_class_sizes
from sbb_lens.metrics.separation import Indices, Labels


@dataclass(frozen=True, eq=False)
class Split:
    """A grouped, stratified cross-validation split.

    Attributes:
        labels: The class of each text.
        groups: The group index of each text.
        folds: The fold that tests each text.
        shuffled: The labels, permuted within each fold.
    """

    labels: Labels
    groups: Indices
    folds: Indices
    shuffled: Labels

    @classmethod
    def build(
        cls, labels: ArrayLike, groups: Sequence[Hashable] | None, folds: int = FOLD_COUNT, seed: int = 0
    ) -> Split:
        """Build folds that each contain both classes, with every group in a single fold."""
        from sklearn.model_selection import StratifiedGroupKFold  # imported lazily: it takes a second

        raw_labels = np.asarray(labels)
        if raw_labels.ndim != 1 or not np.isin(raw_labels, (0, 1)).all():
            raise InputError("labels must be a one-dimensional list of True and False, or 1 and 0.")
        is_positive, rng = raw_labels.astype(bool), np.random.default_rng(seed)
        group_ids = np.arange(len(is_positive)) if groups is None else _encode_labels_as_integers(groups)
        if len(group_ids) != len(is_positive):
            raise InputError(f"groups must have one entry for each of {len(is_positive)} labels, got {len(group_ids)}.")
        check_class_sizes(group_ids[is_positive].tolist(), group_ids[~is_positive].tolist(), folds)
        group_ids = rng.permutation(group_ids.max() + 1)[group_ids]
        fold_ids, shuffled = np.empty(len(is_positive), int), is_positive.copy()
        for fold, (_, test) in enumerate(StratifiedGroupKFold(folds).split(is_positive, is_positive, group_ids)):
            if len(set(is_positive[test])) < 2:
                raise InputError(f"The groups are too uneven for folds={folds}: a fold has one class. Lower folds.")
            fold_ids[test], shuffled[test] = fold, rng.permutation(is_positive[test])
        return cls(is_positive, group_ids, fold_ids, shuffled)

    @property
    def n_folds(self) -> int:
        """The number of folds."""
        return int(self.folds.max()) + 1

    @property
    def pairs(self) -> Int[np.ndarray, "pair 2"]:
        """The indices of matched pairs: the k-th positive and the k-th negative text of each group."""
        members: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for index, (group, label) in enumerate(zip(self.groups, self.labels, strict=True)):
            members[group][0 if label else 1].append(index)
        pairs = [pair for classes in members.values() for pair in zip(*classes, strict=False)]
        return np.array(pairs, int).reshape(-1, 2)


def _encode_labels_as_integers(names: Sequence[Hashable]) -> Indices:
    """Encode equal names as equal integers, starting at 0."""
    values = names.tolist() if hasattr(names, "tolist") else list(names)  # a tensor's items hash by identity
    return pd.factorize(pd.Series(values, dtype=object), use_na_sentinel=False)[0]


def assign_text_groups(
    positive: Sequence[Hashable], negative: Sequence[Hashable], groups: Sequence[Hashable] | None
) -> list[int]:
    """Assign a group to each text, positives first. Equal-length lists are pairs; duplicates share a group."""
    from scipy.sparse import coo_array, csgraph

    sizes, total = (len(positive), len(negative)), len(positive) + len(negative)
    paired = sizes[0] == sizes[1]
    group_ids = np.arange(sizes[0] if paired else total) if groups is None else _encode_labels_as_integers(groups)
    if paired and len(group_ids) == sizes[0]:
        group_ids = np.tile(group_ids, 2)
    if len(group_ids) != total:
        raise InputError(
            f"Unmatched pairs: got {sizes[0]} positive texts, {sizes[1]} negative texts, {len(group_ids)} groups. "
            "groups must have one entry for each pair, or one for each text with the positive texts first."
        )
    text_nodes = total + _encode_labels_as_integers([*positive, *negative])
    adjacency = coo_array((np.ones(total), (group_ids, text_nodes)), shape=(2 * total, 2 * total))
    return csgraph.connected_components(adjacency, directed=False)[1][group_ids].tolist()
