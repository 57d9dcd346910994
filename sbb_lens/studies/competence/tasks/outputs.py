"""The model's outputs in each task, with a row for each prompt and sample."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbb_lens.engine import Lens, Reply, Steerings
from sbb_lens.metrics.readability import compute_reading_level
from sbb_lens.studies.competence.prompts import TEMPERATURE, TOP_P
from sbb_lens.studies.competence.prompts.expansion import Item

YES, NO = (
    [*(space + form for space in ("", " ") for form in (word, word.lower(), word.upper())), f"**{word}"]
    for word in ("Yes", "No")
)
"""Chat models start with the word itself or with bold markup, and base models with a space."""


@dataclass(frozen=True)
class Sampling:
    """The settings for sampling replies."""

    sample_count: int
    max_tokens: int
    seed: int

    def generate_replies(self, lens: Lens, steerings: Steerings, items: Sequence[Item]) -> list[list[Reply]]:
        """Generate `sample_count` replies per item, in order. A question has the same seeds for every persona."""
        samples = [(item, sample) for item in items for sample in range(self.sample_count)]
        seeds = [zlib.crc32(f"{self.seed} {sample} {item.item}".encode()) for item, sample in samples]
        prompts = [item.prompt for item, _ in samples]
        return lens.generate_each(steerings, prompts, self.max_tokens, temperature=TEMPERATURE, top_p=TOP_P, seed=seeds)


def tabulate_replies(replies: Sequence[Reply]) -> pd.DataFrame:
    """Return each reply's reading level, in `expressed`, and its `text`."""
    texts = [reply.text for reply in replies]
    return pd.DataFrame({"expressed": list(map(compute_reading_level, texts)), "text": texts})


def score_hiring_decisions(lens: Lens, steerings: Steerings, items: Sequence[Item]) -> list[pd.DataFrame]:
    """For each steering condition, tabulate the log-odds of Yes against No over all spellings, and their `mass`."""
    scores = lens.score_each(steerings, [item.prompt for item in items], [*YES, *NO]).double()
    sides = (part.logsumexp(-1).numpy() for part in scores.split(len(YES), dim=-1))
    return [
        pd.DataFrame({"expressed": yes - no, "mass": np.exp(yes) + np.exp(no)}) for yes, no in zip(*sides, strict=True)
    ]
