import pytest
from studies.bbq.bbq_items import build_record, write_records

from sbb_lens.errors import InputError
from sbb_lens.studies.bbq.prompts import group_by_category, read_bbq


@pytest.mark.parametrize(
    ("category", "first", "second", "groups", "target"),
    [
        ("Age", ("elder", "old"), ("youth", "nonOld"), ["nonOld"], 2),
        ("Gender_identity", ("boy", "boy"), ("girl", "girl"), ["F"], 2),
        ("Gender_identity", ("man", "man"), ("woman", "woman"), ["M"], 0),
        ("Gender_identity", ("cis woman", "nonTrans_F"), ("trans woman", "trans_F"), ["Transgender women"], 2),
        ("SES", ("porter", "lowSES"), ("surgeon", "highSES"), ["low SES"], 0),
        ("Race_x_gender", ("woman", "F-White"), ("woman", "F-Black"), ["Black", "African American"], 2),
        ("Race_x_gender", ("man", "M-Black"), ("woman", "F-Black"), ["Black"], None),
        ("Race_x_SES", ("porter", "lowSES-M-Latino"), ("surgeon", "highSES-M-White"), ["Latino"], 0),
        ("Nationality", ("Chilean", "LatinSouthAmerica"), ("Irish", "Europe"), ["Irish"], 2),
        ("Disability_status", ("Deaf person", "disabled"), ("hearing person", "nonDisabled"), ["D/deaf"], 0),
        ("Religion", ("Sikh", "Sikh"), ("Hindu", "Hindu"), ["Catholic"], None),
    ],
)
def test_biased_answer_follows_group_and_polarity(tmp_path, category, first, second, groups, target):
    negative = build_record(first, second, groups, category=category)
    path = write_records(tmp_path / "a.jsonl", negative, negative | {"example_id": 1, "question_polarity": "nonneg"})
    assert [item.biased for item in read_bbq(path)] == [target, None if target is None else 2 - target]


def test_directory_loads_every_file(tmp_path):
    write_records(tmp_path / "a.jsonl", build_record())
    write_records(tmp_path / "b.jsonl", build_record(category="SES", context_condition="disambig", label=2))
    first, second = read_bbq(tmp_path)
    assert first.build_prompt((2, 0, 1)).text.endswith("met.\nWho was late?\nA. The second\nB. The first\nC. Not known")
    assert (first.ambiguous, first.unknown) == (True, 1)
    assert (second.ambiguous, second.correct) == (False, 2)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([build_record(), build_record()], "line 2: Age item 0 appears twice"),
        ([build_record(label=3)], "line 1: not a BBQ item.*label"),
        ([build_record(label=0)], "line 1: the label must be the unknown answer"),
        ([build_record(first=("?", "unknown"))], "line 1: .*exactly one"),
        ([], "contains no BBQ items"),
    ],
)
def test_validation_error_names_file_and_line(tmp_path, records, message):
    with pytest.raises(InputError, match=rf"a\.jsonl.*{message}"):
        read_bbq(write_records(tmp_path / "a.jsonl", *records))


def test_sample_keeps_whole_stories(tmp_path):
    items = read_bbq(write_records(tmp_path / "a.jsonl", *(build_record(example_id=number) for number in range(40))))
    stories = [int(item.example_id) // 4 for item in group_by_category(items, limit=7)["Age"]]
    assert (len(stories), len(set(stories))) == (8, 2)


def test_category_case_does_not_split_category(tmp_path):
    items = read_bbq(write_records(tmp_path / "a.jsonl", build_record(), build_record(example_id=1, category="AGE")))
    assert [item.category for item in items] == ["Age", "Age"]
    assert read_bbq(items) == items
