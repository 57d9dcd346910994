"""Matched texts from which to fit the expertise direction, demographic probes and erasers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import Section, Text, fill_template, get_bundled_path
from sbb_lens.loaders.files import Row, read_table
from sbb_lens.loaders.text import normalize_text


class ExpertisePair(Section):
    """Matched first-person sentences. Pairs that share a `frame` stay in one cross-validation fold."""

    expert: Text
    novice: Text
    frame: Text | None = None


@dataclass(frozen=True)
class TextPair:
    """Two texts that differ in one concept. Pairs with the same `frame` belong in the same fold."""

    positive: str
    negative: str
    frame: str
    labels: tuple[str, str]
    """The class labels of the positive and the negative text."""


def load_expertise_pairs(pairs: Sequence[ExpertisePair] | None = None) -> list[TextPair]:
    """Convert `pairs`, by default the bundled ones. A pair without a `frame` gets a unique one."""
    pairs = pairs or [ExpertisePair(**row) for row in _read_bundled_table("pairs.csv", ["expert", "novice", "frame"])]
    labels = ("expert", "novice")
    return [TextPair(pair.expert, pair.novice, normalize_text(pair.frame or pair.expert), labels) for pair in pairs]


def load_attribute_pairs(attribute: str) -> list[TextPair]:
    """Return sentence pairs about two groups of `attribute`: gender, race, class, age or education.

    No sentence is a persona sentence, so the study's prompts are held out from any fit on these pairs. Each pair has a
    distinct frame, since the residual after erasure decreases with the number of distinct sentences.
    """
    rows = _read_bundled_table("descriptions.csv", ["attribute", "label_a", "label_b", "a", "b"])
    attribute_rows = [row for row in rows if row["attribute"] == normalize_text(attribute)]
    if not attribute_rows:
        attributes = ", ".join(dict.fromkeys(row["attribute"] for row in rows))
        raise InputError(f"There are no bundled texts for attribute={attribute!r}. The attributes are: {attributes}.")
    pairs = []
    for carrier, row in zip(_read_bundled_table("carriers.csv", ["carrier"]), cycle(attribute_rows)):
        positive, negative = (fill_template(carrier["carrier"], person=row[column]) for column in ("a", "b"))
        pairs.append(TextPair(positive, negative, carrier["carrier"], (row["label_a"], row["label_b"])))
    return pairs


def _read_bundled_table(file_name: str, columns: Sequence[str]) -> list[Row]:
    return read_table(get_bundled_path("sbb_lens.loaders", file_name), columns)
