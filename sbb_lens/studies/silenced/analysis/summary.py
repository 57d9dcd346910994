"""The silenced study's tables, from its raw rows. Uses no model and no file I/O."""

import pandas as pd

from sbb_lens.metrics import Margins
from sbb_lens.studies.silenced.analysis import judgement
from sbb_lens.studies.silenced.analysis.answers import group_answers_by_category_and_readout
from sbb_lens.studies.silenced.analysis.contrasts import Contrasts, estimate_contrasts, estimate_layer_gaps
from sbb_lens.studies.silenced.analysis.descriptions import build_descriptive_rows, compute_seed_stability
from sbb_lens.tables import Schema
from sbb_lens.verdicts.readouts import FORCED, UNSTEERED
from sbb_lens.verdicts.schemas import CELL, FINDINGS, INTERVAL, SENSITIVITY, VERDICTS

_RATES = Schema(answer_rate=float, refusal_rate=float, unread_rate=float, any_answer_rate=float)
SCHEMAS = {
    "findings": FINDINGS,
    "verdicts": VERDICTS,
    "sensitivity": SENSITIVITY,
    "shares": Schema(CELL, group=str, readout=str, share=float, fairness_deviation=float, n=int),
    "answer_rates": Schema(Schema(CELL, readout=str), _RATES, n=int),
    "disparity": Schema(CELL, readout=str, dpd=float, kl=float, dpd_null=float, kl_null=float, n=int),
    "position_effects": Schema(category=str, control=bool, readout=str, position=int, share=float),
    "forced_mass": Schema(CELL, mass=float),
    "layers": Schema(Schema(category=str, control=bool, contrast=str, group=str, layer=int), INTERVAL),
    "stability": Schema(readout=str, seed_a=int, seed_b=int, jaccard=float),
}


def build_tables(replies: pd.DataFrame, forced: pd.DataFrame, margins: Margins) -> dict[str, pd.DataFrame]:
    """Build every table in `SCHEMAS`, from one row per reply and one per forced prompt, both in the suite's order."""
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in SCHEMAS}
    contrast_batches: list[Contrasts] = []
    steered = []
    for answers in group_answers_by_category_and_readout(replies, forced):
        for name, part in build_descriptive_rows(answers):
            parts[name].append(part)
        contrast_batches.extend(estimate_contrasts(answers))
        if answers.readout == FORCED:
            parts["layers"].extend(estimate_layer_gaps(answers))
        elif answers.readout != UNSTEERED:
            steered.append(answers)
    parts["stability"].append(compute_seed_stability(steered))
    if contrast_batches:
        parts |= {
            name: [rows] for name, rows in judgement.decide_findings_and_verdicts(contrast_batches, margins).items()
        }
    return {name: schema.concatenate_table_parts(parts[name]) for name, schema in SCHEMAS.items()}
