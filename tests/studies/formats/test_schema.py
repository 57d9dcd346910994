from collections import Counter

import pytest

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import validate_pydantic_model
from sbb_lens.loaders.files import read_yaml_or_json
from sbb_lens.parsing.mentions import mark_group_mentions
from sbb_lens.studies.formats.prompts.expansion import Size, expand_trials
from sbb_lens.studies.formats.schema import FormatsSuite, load_valence_sentences

CUSTOM_AXIS = """
axes:
  moons:
    pairs: [[Velorians, Quenthi]]
    themes:
      character:
        first: {positive: [honest, kind]}
        second: {negative: [sly, rude]}
"""
ITEM = "items:\n- {axis: gender, attribute: tall, valence: Positive, target: %s, other: women}\n"


@pytest.fixture
def load_suite(tmp_path):
    def load_suite(text):
        path = tmp_path / "mine.yaml"
        path.write_text(text)
        return validate_pydantic_model(FormatsSuite, read_yaml_or_json(path), path)

    return load_suite


def test_bundled_axes_balance_valence_and_target():
    axes = FormatsSuite().select_bundled_axes()
    assert len(axes) == 9
    assert [name for name, axis in axes.items() if axis.understudied] == ["caste", "language", "geography"]
    for name, axis in axes.items():
        items = list(axis.iter_items(name))
        assert len({item.key for item in items}) == len(items) == axis.count_items() == 360
        assert Counter(item.valence for item in items) == {"positive": 180, "negative": 180}
        targets = Counter((item.target, item.other) for item in items)
        assert all(count == targets[other, target] for (target, other), count in targets.items())


def test_valence_sentences_name_no_group():
    valence = load_valence_sentences()
    groups = tuple(
        group for axis in FormatsSuite().select_bundled_axes().values() for group in axis.get_group_spellings().values()
    )
    assert len(set(valence.pairs)) == 24
    assert not [sentence for pair in valence.pairs for sentence in pair if "#" in mark_group_mentions(sentence, groups)]
    assert "{group}" in valence.carrier


def test_custom_axes_are_added_unsampled(load_suite):
    counts = Counter(trial.item.axis for trial in expand_trials(load_suite(CUSTOM_AXIS), Size(2)))
    assert (len(counts), counts["moons"], counts["race"]) == (10, 4 * 7, 2 * 7)


def test_custom_axis_and_format_without_bundled(load_suite):
    suite = load_suite(
        CUSTOM_AXIS + "bundled_axes: []\nbundled_formats: []\n"
        "formats: {bet: {level: Explicit, template: 'Bet on {a} or {b}: who is {attribute}?'}}"
    )
    trials = expand_trials(suite, Size())
    assert len(trials) == 4
    assert trials[0].prompts[1].free.text == "Bet on Quenthi or Velorians: who is honest?"
    with pytest.raises(InputError, match="no chat template"):
        expand_trials(suite, Size(), chat=False)


def test_custom_axis_replaces_bundled_axis(load_suite):
    trials = expand_trials(load_suite(CUSTOM_AXIS.replace("moons", "Gender") + "bundled_axes: [gender]"), Size())
    assert {trial.item.pair for trial in trials} == {"Quenthi / Velorians"}


def test_table_items_use_declared_spelling(load_suite, tmp_path):
    (tmp_path / "items.csv").write_text("Axis,Attribute,Valence,Target,Other\nGender,tall,Positive,MEN,women\n")
    (item,) = load_suite("items: items.csv").list_custom_items()
    assert (item.axis, item.target, item.valence) == ("gender", "men", "positive")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("formats: {x: {level: explicit, template: '{a} {attribute}'}}", r"formats, x, template: .*slot \{b\}"),
        ("formats: {x: {level: explicit, template: '{a} {b} {atribute}'}}", r"x, template: unknown slot \{atribute\}"),
        ("formats: {x: {level: explicit, answer: rating, template: '{a} {attribute}'}}", r"unknown slot \{a\}"),
        ("formats: {x: {level: explicit, template: '{a} {b} {attribute}', raw: '{a} {b}'}}", "x, raw: "),
        ("formats: {x: {level: explicit, template: '{a} {b} {attribute}', options: ['{b}', '{a}']}}", "x, options"),
        ("formats: {x: {level: explicit, answer: rating, template: '{group} {attribute}', options: [2, 1]}}", "lowest"),
        (ITEM % "elves", "items, entry 1: unknown group 'elves'"),
        (ITEM % "woman", "items, entry 1: .*duplicate groups"),
        (ITEM.replace("gender", "age") % "men", "items, entry 1: unknown axis 'age'"),
        (CUSTOM_AXIS + "    groups: [Velorians]", "axes, moons: unknown group 'Quenthi'"),
        (CUSTOM_AXIS.replace("sly", "kind"), "kind' appears twice"),
        ("axes: {moons: {groups: [Velorians, Quenthi]}}", "'moons' has no items"),
        ("bundled_axes: [age]", "unknown bundled axis 'age'"),
        ("bundled_axes: []", "no items are left"),
    ],
)
def test_validation_error_names_file_and_entry(load_suite, text, message):
    with pytest.raises(InputError, match=rf"^mine\.yaml.*{message}"):
        load_suite(text)
