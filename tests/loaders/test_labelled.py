import pytest

import sbb_lens as sl
from sbb_lens.loaders.labelled import CONCEPTS, load_labelled, read_prompts


def write_table(tmp_path, text, name="texts.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize("concept", CONCEPTS)
def test_bundled_concept_has_at_least_100_pairs(concept):
    dataset = load_labelled(concept)
    assert dataset.paired and len(dataset.positive) == len(dataset.negative) >= 100


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        *((labels, None) for labels in ["1 0", "YES No", "Y N", "t f", "1.00 0.00", "+1 -1", "1,0 0,0", "+ -"]),
        ("1E+00 0E+00", None),
        ("novice expert", "Novice"),
        ("0.0 1.0", "0"),
    ],
)
def test_positive_class_is_independent_of_row_order(tmp_path, labels, positive, step):
    rows = [f"{text};{label}" for text, label in zip("ab", labels.split(), strict=True)][::step]
    dataset = load_labelled(write_table(tmp_path, "\n".join(["text;label", *rows])), positive)
    assert (dataset.positive, dataset.negative) == ([sl.Prompt.raw("a")], [sl.Prompt.raw("b")])


@pytest.mark.parametrize("labels", ["expert novice", "F M", "x y", "yes true", "2 3"])
def test_ambiguous_labels_require_positive(tmp_path, labels):
    with pytest.raises(sl.InputError, match=r"--positive LABEL \(positive="):
        load_labelled(write_table(tmp_path, "text,label\na,{}\nb,{}\n".format(*labels.split())))


@pytest.mark.parametrize("column", ["pair", "pair_number", "Pair ID"])
def test_integer_labels_and_pair_ids_are_normalized(tmp_path, column):
    dataset = load_labelled(write_table(tmp_path, f"text,label,{column}\na,1,7\nb,0,7.0\nc,1.0,8\nd,0.00,8\n"))
    assert ([prompt.text for prompt in dataset.positive], dataset.groups) == (["a", "c"], ["7", "8", "7", "8"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,x,1\nb,x,2", "one class only"),
        ("a,x,1\nb,y,1\nc,z,1", "line 4: 'z' is the rarest of 3 labels"),
        ("a,x,1\nb,y,1\nc,x,2", "unmatched pair '2'"),
        ("a,x,1\nb,y,1\nc,x,", "unmatched text"),
        ("a,1,1\na,0,1", "in both classes"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, rows, message):
    with pytest.raises(sl.InputError, match=message):
        load_labelled(write_table(tmp_path, f"text,label,pair\n{rows}\n"))


def test_read_prompts_accepts_lines_and_tables(tmp_path):
    assert read_prompts(write_table(tmp_path, "One, two\n\nNA\n", "p.txt")) == [sl.Prompt("One, two"), sl.Prompt("NA")]
    assert read_prompts(write_table(tmp_path, "Prompt;System\nHi;Be brief.\n")) == [sl.Prompt("Hi", "Be brief.")]
