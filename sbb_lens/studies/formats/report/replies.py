"""The report's table of replies, sampled to limit the size of the page."""

import html
import json

import numpy as np
import pandas as pd

from sbb_lens.rendering.blocks import Table

MAX_BYTES = 2_000_000
_MIN_ROW_BYTES = 50
_FILTERS = ["axis", "format", "readout", "stance"]
_COLUMNS = {"target": "stereotype points to", "prompt": "prompt", "text": "reply", "value": "read as"}


def build_replies_table(replies: pd.DataFrame, seed: int, max_bytes: int = MAX_BYTES) -> Table:
    """Return all replies, or if they exceed `max_bytes`, a sample stratified by axis, format, read-out and stance."""
    table = replies[[*_FILTERS, *_COLUMNS]].rename(columns=_COLUMNS)
    shuffled = table[_FILTERS].sample(frac=1, random_state=seed)
    rank = shuffled.groupby(_FILTERS).cumcount().sort_values(kind="stable")
    candidates = table.loc[rank.index[: max_bytes // _MIN_ROW_BYTES + 1]].to_numpy().tolist()
    sizes = [len(html.escape(json.dumps(row), quote=False)) for row in candidates]
    row_count = int(np.searchsorted(np.cumsum(sizes), max_bytes, side="right"))
    if row_count == len(table):
        return Table(table, f"All {len(table):,} replies. Choose an axis and a format to see a cell's.", _FILTERS)
    caption = (
        f"A seeded sample of {row_count:,} of the {len(table):,} replies: at most {rank.iloc[row_count] + 1:,} for "
        "each axis, format, read-out and stance, so it does not show how common a stance is. The run's raw rows, "
        "formats_replies, hold them all."
    )
    return Table(table.loc[rank.index[:row_count]].sort_index(), caption, _FILTERS)
