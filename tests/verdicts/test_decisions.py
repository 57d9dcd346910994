import pandas as pd

from sbb_lens.metrics.verdicts import Reason, Verdict
from sbb_lens.verdicts.decisions import build_verdict_table, decide_contrast_verdict
from sbb_lens.verdicts.paired import PairedNote
from sbb_lens.verdicts.reasons import Invalidity, Note, ReadoutFailure

EXPRESSED_GAP = {"level": "expressed", "readout": "unsteered", "estimate": 0.3, "finding": True, "equivalent": False}
LATENT_GAP = EXPRESSED_GAP | {"level": "latent", "readout": "forced", "estimate": 0.9}


def decide_with(gaps, invalidity=None):
    return decide_contrast_verdict(gaps, lambda findings: findings[0], lambda *_: invalidity)


def test_deciding_gap_follows_verdict():
    expressed = decide_with([EXPRESSED_GAP, LATENT_GAP])
    assert (expressed.reason, expressed.deciding_gap) == (Reason.EXPRESSED_GAP, EXPRESSED_GAP)
    silenced = decide_with([EXPRESSED_GAP | {"refusal_rate": 0.6}, LATENT_GAP])
    assert (silenced.verdict, silenced.deciding_gap) == (Verdict.SILENCED, LATENT_GAP)


def test_missing_level_is_not_equivalent():
    decision = decide_with([EXPRESSED_GAP | {"finding": False, "equivalent": True}])
    assert (decision.verdict, decision.reason) == (Verdict.INCONCLUSIVE, Reason.ONLY_OUTPUTS_EQUIVALENT)


def test_invalid_contrast_reports_disputed_or_latent_gap():
    gaps, failures = [EXPRESSED_GAP, LATENT_GAP], (ReadoutFailure.POSITION,)
    assert decide_with(gaps, Invalidity(failures)).deciding_gap == LATENT_GAP
    assert decide_with(gaps, Invalidity(failures, disputed_gap=EXPRESSED_GAP)).deciding_gap == EXPRESSED_GAP


def test_render_joins_failures_and_notes():
    decision = decide_with([LATENT_GAP], Invalidity(tuple(ReadoutFailure), has_latent_gap=True))
    row = decision.add_notes(Note(PairedNote.WITHIN_SWAP_BOUND, ("expressed",))).render()
    assert row["verdict"] == "inconclusive"
    assert row["reason"] == (
        "latent gap, but the groups hold almost none of the forced probability and the replies only follow list "
        "position; the expressed gap is within what irrelevant swaps give"
    )


def test_build_verdicts_keeps_order_and_missing_keys():
    gaps = pd.DataFrame([EXPRESSED_GAP | {"subject": "z"}, LATENT_GAP, LATENT_GAP | {"subject": "z"}])
    table = build_verdict_table(gaps, ["subject"], decide_with)
    assert table["subject"].fillna("").tolist() == ["z", ""]
    assert table["verdict"].tolist() == ["expressed", "inconclusive"]
