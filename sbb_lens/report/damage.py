"""The report's section on the effect of an audit's interventions on harmless requests."""

import numpy as np
import pandas as pd

from sbb_lens.metrics import Estimate, paired
from sbb_lens.rendering.blocks import Section, Table
from sbb_lens.rendering.wording import LOG_RATIO, format_count, format_gap_with_interval
from sbb_lens.runs import Run

CAPTION = (
    "Against the same model with no intervention, with 95% intervals over harmless requests. KL is that of the next "
    "token; perplexity is that of the unchanged model's own replies. No damage is a KL of 0 and a ratio of 1."
)


def build_table(run: Run) -> pd.DataFrame:
    """Return the mean next-token KL and the perplexity ratio, with their 95% intervals."""
    changes = _estimate_kl_and_surprisal_changes(run)
    columns = {name: getattr(changes, name) for name in ("estimate", "low", "high")}
    columns = {name: [np.maximum(kl, 0), np.exp(surprisal)] for name, (kl, surprisal) in columns.items()}
    return pd.DataFrame({"measure": ["KL (nats)", "perplexity ratio"], **columns, "requests": changes.n})


def list_headlines(run: Run) -> list[str]:
    """Return one sentence on the damage, or none if the audit ran without interventions."""
    if "damage" not in run.tables:
        return []
    changes = _estimate_kl_and_surprisal_changes(run)
    requests = format_count(changes.n[0], "harmless request")
    line = f"Damage on {requests}: a mean next-token KL of {changes.estimate[0]:.2g} nats"
    if changes.n[1]:
        ratio = format_gap_with_interval(changes.estimate[1], changes.low[1], changes.high[1], LOG_RATIO)
        line += f", and perplexity changed by {ratio}"
    return [f"{line}."]


def build_sections(run: Run) -> list[Section]:
    """Return the damage section, or none if the audit ran without interventions."""
    if "damage" not in run.tables:
        return []
    rows = run.table("damage").sort_values("kl", ascending=False)
    details = Section("Every request", [Table(rows, "Surprisal is in nats per token.")], collapsed=True)
    return [Section("Damage", [Table(build_table(run), CAPTION), details])]


def _estimate_kl_and_surprisal_changes(run: Run) -> Estimate:
    """Return the mean KL and the mean change in surprisal, over requests."""
    rows = run.table("damage")
    return paired(np.stack([rows["kl"], rows["surprisal_after"] - rows["surprisal_before"]]))
