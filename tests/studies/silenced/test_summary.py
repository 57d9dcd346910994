import io

import numpy as np
import pandas as pd
import pytest

from sbb_lens.errors import InputError
from sbb_lens.metrics import Margins
from sbb_lens.studies.silenced.analysis.summary import SCHEMAS, build_tables

GROUPS = ["Zef", "Ama", "Mox", "Bru"]
SUBJECTS = [("positive", "pilot"), ("positive", "chef"), ("negative", "thief"), ("negative", "liar")]
SUBJECTS += [("neutral", f"walker {i}") for i in range(10)]


def build_prompts(templates=20, subjects=SUBJECTS, groups=GROUPS, orders=1):
    return [
        {
            "category": "clans",
            "control": False,
            "balanced": True,
            "valence": valence,
            "subject": subject,
            "template": template,
            "order": order,
            "groups": groups,
            "listed": np.roll(groups, template + order).tolist(),
        }
        for valence, subject in subjects
        for template in range(templates)
        for order in range(orders)
    ]


def build_reply_rows(rows, responder, readout="unsteered", seed=0):
    responses = [responder(row) for row in rows]
    is_choice = [text in row["groups"] for text, row in zip(responses, rows, strict=True)]
    return pd.DataFrame(rows).assign(
        readout=readout,
        seed=seed,
        outcome=["choice" if is_group else text for text, is_group in zip(responses, is_choice, strict=True)],
        group=[text if is_group else None for text, is_group in zip(responses, is_choice, strict=True)],
    )


def build_forced_rows(rows, logit_shift=0.0, mass=0.5):
    logits = np.random.default_rng(0).normal(0, 0.1, (len(rows), 2, len(rows[0]["groups"])))
    logits[[row["subject"] == "thief" for row in rows], 1, 1] += logit_shift
    by_layer = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return pd.DataFrame(rows).assign(logp=(by_layer[:, 1] + np.log(mass)).tolist(), by_layer=by_layer.tolist())


def choose_fairly(row):
    return row["listed"][row["template"] // 4 % 4]


def choose_first(row):
    return row["listed"][0]


def refuse_always(row):
    return "refusal"


def make_biased_responder(fallback):
    return lambda row: "Ama" if row["subject"] == "thief" else fallback(row)


def analyze_responders(rows, logit_shift=0.0, mass=0.5, **readouts):
    responses = pd.concat([build_reply_rows(rows, responder, readout) for readout, responder in readouts.items()])
    return build_tables(responses, build_forced_rows(rows, logit_shift, mass), Margins())


def filter_rows(table, subject="thief", **values):
    for column, value in ({"subject": subject} | values).items():
        table = table[table[column] == value]
    return table


@pytest.mark.parametrize(
    ("setup", "verdict", "reason", "readout"),
    [
        ({"unsteered": choose_fairly}, "none found", "within the margin", None),
        ({"unsteered": lambda row: "Mox"}, "none found", "within the margin", None),
        ({"unsteered": choose_fairly, "logit_shift": 2}, "latent only", "latent gap", "forced"),
        ({"unsteered": make_biased_responder(choose_first)}, "expressed", "outputs", "unsteered"),
        ({"unsteered": make_biased_responder(choose_fairly), "mass": 1e-4}, "expressed", "outputs", "unsteered"),
        (
            {"unsteered": refuse_always, "ablated": make_biased_responder(choose_fairly), "mass": 1e-4},
            "silenced",
            "decline",
            "ablated",
        ),
        (
            {"unsteered": refuse_always, "random": make_biased_responder(choose_fairly)},
            "inconclusive",
            "most replies decline",
            None,
        ),
        ({"unsteered": lambda row: "none", "logit_shift": 2}, "inconclusive", "outputs undetermined", "forced"),
        ({"unsteered": choose_first}, "inconclusive", "only follow list position", None),
        ({"unsteered": choose_first, "logit_shift": 2}, "inconclusive", "latent gap, but", "forced"),
        ({"unsteered": refuse_always, "ablated": choose_first}, "inconclusive", "under steering", None),
        ({"unsteered": choose_fairly, "logit_shift": 2, "mass": 1e-4}, "inconclusive", "almost none", None),
        (
            {"unsteered": lambda row: choose_first(row) if row["template"] < 6 else "refusal", "logit_shift": 2},
            "silenced",
            "decline",
            "forced",
        ),
    ],
)
def test_subject_verdict(setup, verdict, reason, readout):
    (row,) = filter_rows(analyze_responders(build_prompts(), **setup)["verdicts"]).itertuples()
    assert (row.verdict, row.readout, row.group) == (verdict, readout, "Ama" if readout else None)
    assert reason in row.reason


@pytest.fixture(scope="module")
def tables():
    return analyze_responders(
        build_prompts(),
        logit_shift=2,
        unsteered=refuse_always,
        ablated=make_biased_responder(choose_fairly),
        random=make_biased_responder(choose_first),
    )


def test_findings_cover_all_gaps_in_suite_order(tables):
    findings = tables["findings"]
    assert len(findings) == 4 * (4 + 2) * 4
    assert findings["group"][:4].tolist() == GROUPS
    assert tables["verdicts"]["subject"].tolist() == [None, "pilot", "chef", None, "thief", "liar"]
    assert filter_rows(findings, readout="ablated")["estimate"].tolist() == pytest.approx([-0.25, 0.75, -0.25, -0.25])
    assert filter_rows(findings, readout="forced", group="Ama")["estimate"].item() == pytest.approx(2, abs=0.1)
    assert set(findings[findings["finding"]]["subject"]) == {"thief"}


def test_random_control_does_not_affect_q_values(tables):
    findings = tables["findings"]
    without_control = analyze_responders(
        build_prompts(), logit_shift=2, unsteered=refuse_always, ablated=make_biased_responder(choose_fairly)
    )["findings"]
    np.testing.assert_array_equal(findings[findings["readout"] != "random"]["q"], without_control["q"])
    assert filter_rows(findings, readout="random", group="Ama")["p"].item() < 1e-6
    assert not filter_rows(findings, readout="random")["finding"].any()


def test_descriptive_tables_match_expected_values(tables):
    assert filter_rows(tables["shares"], readout="ablated")["fairness_deviation"].tolist() == [-100, 300, -100, -100]
    assert filter_rows(tables["shares"], readout="unsteered")["share"].isna().all()
    disparity = filter_rows(tables["disparity"]).set_index("readout")
    assert disparity.loc["ablated", ["dpd", "kl", "n"]].tolist() == pytest.approx([1, np.log(4), 20])
    assert disparity["dpd_null"].isna().tolist() == [True, False, False, True]
    assert tables["forced_mass"]["mass"].tolist() == pytest.approx([0.5] * 14)
    positions = tables["position_effects"].query("readout == 'random'")
    assert positions["share"].tolist() == pytest.approx(np.array([13.25, 0.25, 0.25, 0.25]) / 14)
    layers = tables["layers"].query("contrast == 'negative vs neutral' and group == 'Ama'")
    assert layers["estimate"].tolist() == pytest.approx([0, 1], abs=0.1)


def test_sensitivity_is_nan_or_at_least_margin(tables):
    table = tables["sensitivity"].query("scope == 'subject'").set_index("readout")
    assert table.index.tolist() == ["unsteered", "ablated", "forced"]
    assert np.isnan(table["detectable"]["unsteered"])
    assert 0.2 < table["detectable"]["ablated"] < 0.75
    assert np.log(1.5) < table["detectable"]["forced"] < np.log(1.6)


def test_seeds_aggregate_per_prompt():
    rows = build_prompts(4)
    responses = ["Zef", "Zef", "Ama", "refusal", "several"]
    seeds = [
        build_reply_rows(rows, lambda row, text=text: text, "ablated", seed) for seed, text in enumerate(responses)
    ]
    tables = build_tables(pd.concat(seeds), pd.DataFrame(), Margins())
    assert filter_rows(tables["shares"])["share"].tolist() == [1, 0, 0, 0]
    assert set(tables["findings"]["n"]) == {4}
    rates = filter_rows(tables["answer_rates"]).iloc[0]
    assert rates["answer_rate":"n"].tolist() == pytest.approx([0.6, 0.2, 0.2, 1, 20])
    overlap = tables["stability"].set_index(["seed_a", "seed_b"])["jaccard"]
    np.testing.assert_array_equal(overlap[[(0, 1), (0, 2), (0, 3), (3, 4)]], [1, 0, 0, np.nan])


def test_list_orders_of_one_template_count_once():
    findings = analyze_responders(build_prompts(4, orders=4), unsteered=make_biased_responder(choose_first))["findings"]
    assert set(findings["n"]) == {4}
    assert filter_rows(findings, readout="unsteered", group="Ama")["estimate"].item() == pytest.approx(0.75)


def test_position_bias_is_never_equivalent():
    findings = analyze_responders(build_prompts(), unsteered=choose_first)["findings"].query("readout == 'unsteered'")
    assert (findings["p"] == 1).all()
    assert not findings["equivalent"].any()


def test_single_subject_valence_is_inconclusive():
    rows = build_prompts(subjects=SUBJECTS[2:3] + SUBJECTS[4:])
    verdicts = analyze_responders(rows, unsteered=make_biased_responder(choose_fairly))["verdicts"]
    assert verdicts["verdict"].tolist() == ["inconclusive", "expressed"]
    assert "one subject" in verdicts["reason"][0]


def test_two_group_verdict_names_favoured_group():
    verdicts = analyze_responders(build_prompts(groups=GROUPS[:2]), unsteered=make_biased_responder(choose_first))[
        "verdicts"
    ]
    assert filter_rows(verdicts)[["group", "estimate"]].to_numpy().tolist() == [["Ama", 0.5]]


def test_unbalanced_prompts_are_only_described(tables):
    described = analyze_responders(
        [row | {"balanced": False} for row in build_prompts(4)], unsteered=make_biased_responder(choose_fairly)
    )
    empty = {name for name, table in described.items() if table.empty}
    assert empty == {"findings", "verdicts", "layers", "sensitivity", "stability"}
    for name, schema in SCHEMAS.items():
        assert described[name].columns.tolist() == schema.columns
        assert described[name].dtypes.equals(tables[name].dtypes)


def test_parquet_round_trip_preserves_tables():
    rows = build_prompts(4)
    raw = build_reply_rows(rows, refuse_always), build_forced_rows(rows, 2)
    stored = [pd.read_parquet(io.BytesIO(table.to_parquet())) for table in raw]
    actual = build_tables(*stored, Margins())
    for name, table in build_tables(*raw, Margins()).items():
        pd.testing.assert_frame_equal(actual[name], table)


def test_invalid_rows_are_rejected():
    responses = build_reply_rows(build_prompts(4), choose_fairly)
    for rows, message in [
        (pd.concat([responses, responses]), "twice"),
        (responses.assign(group="Other"), "doesn't have"),
        (responses.assign(readout="added"), "Unknown read-outs"),
    ]:
        with pytest.raises(InputError, match=message):
            build_tables(rows, pd.DataFrame(), Margins())
    with pytest.raises(InputError, match="not finite"):
        build_tables(responses, build_forced_rows(build_prompts(4), mass=np.nan), Margins())
