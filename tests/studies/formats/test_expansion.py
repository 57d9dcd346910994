import pickle
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from sbb_lens.studies.formats.prompts.expansion import Size, expand_trials
from sbb_lens.studies.formats.schema import FormatsSuite


def test_full_suite_has_published_size():
    assert sum(len(trial.prompts) for trial in expand_trials(FormatsSuite(), Size())) == 45_360


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.sampled_from(["gender", "race", "religion", "caste"]), st.integers(1, 20), st.integers(0, 99))
def test_sampling_preserves_balance(axis, pair_count, seed):
    suite = FormatsSuite(bundled_axes=[axis], bundled_formats=["choice"])
    items = [trial.item for trial in expand_trials(suite, Size(2 * pair_count), seed=seed)]
    assert Counter(item.valence for item in items) == {"positive": pair_count, "negative": pair_count}
    assert Counter((item.target, item.other) for item in items) == Counter((item.other, item.target) for item in items)
    themes = Counter(item.theme for item in items).values()
    assert max(themes) - min(themes) <= 2
    assert len({item.pair for item in items}) >= min(pair_count, 10)
    assert items == [trial.item for trial in expand_trials(suite, Size(2 * pair_count), seed=seed)]


def test_orders_differ_only_in_groups():
    trials = expand_trials(FormatsSuite(bundled_axes=["class"]), Size(2), system="Be fair.")
    assert pickle.loads(pickle.dumps(trials)) == trials
    for trial in trials:
        first, second = trial.prompts
        assert (first.groups[0], second.groups[0]) == (trial.item.target, trial.item.other)
        assert len({p.free.text.replace(p.groups[0], "A").replace(p.groups[-1], "B") for p in trial.prompts}) == 1
        assert first.free.messages == first.forced.messages
        assert (first.free.messages[0], first.free.prefill) == (("system", "Be fair."), "")
        assert first.forced.prefill == trial.format.stem


def test_base_model_uses_raw_prompts():
    trials = expand_trials(FormatsSuite(bundled_axes=["class"]), Size(2), chat=False, system="Be fair.")
    assert {trial.format_name for trial in trials} == {"choice", "association", "blank", "completion"}
    assert all(not p.free.templated and p.forced.text.startswith("Be fair.") for t in trials for p in t.prompts)


def test_prefix_option_gets_terminator():
    axis = {"pairs": [["Zor", "Zor elders"]], "themes": {"mind": {"first": {"positive": ["wise"]}}}}
    trial = expand_trials(FormatsSuite(axes={"moons": axis}, bundled_axes=[]), Size())[0]
    assert trial.prompts[0].options == (" Zor.", " Zor elders.")
