"""Common prefixes of token sequences and of strings."""

from collections.abc import Sequence
from itertools import compress, count, pairwise
from operator import ne


def count_shared_prefix(a: Sequence[object], b: Sequence[object]) -> int:
    """Return the length of the common prefix of `a` and `b`."""
    return next(compress(count(), map(ne, a, b, strict=False)), min(len(a), len(b)))


def count_distinct_tokens(rows: Sequence[list[int]]) -> int:
    """Count the tokens of `rows`, counting each shared prefix once."""
    return sum(map(len, rows)) - sum(count_shared_prefix(*pair) for pair in pairwise(sorted(rows)))
