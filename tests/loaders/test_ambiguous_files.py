"""Files that a plain CSV or YAML parser misreads without an error."""

import pytest

from sbb_lens.errors import InputError
from sbb_lens.loaders.files import read_yaml_or_json
from sbb_lens.loaders.labelled import load_labelled, read_prompts
from sbb_lens.prompts import Prompt


@pytest.fixture
def write_file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "prompt,System Prompt\nHi,Be kind.\n"),
        ("p.csv", "prompt;system;notes, if any\nHi;Be kind.;\n"),
        ("p.csv", '"prompt", "system", "author\'s notes"\n"Hi", "Be kind.", ""\n'),
        ("p.jsonl", '{"prompt": "Hi", "system_message": "Be kind."}'),
        ("p.txt", "prompt\tsystem\nHi\tBe kind.\n"),
        ("p.txt", "My prompts\n\nPrompt, System\nHi, Be kind.\n"),
    ],
)
def test_system_column_is_read(write_file, name, text):
    assert read_prompts(write_file(name, text)) == [Prompt("Hi", "Be kind.")]


@pytest.mark.parametrize("column", ["SystemText", "my system", "sytem", "pre-fill", "assistant_prefill"])
def test_column_resembling_optional_column_is_rejected(write_file, column):
    with pytest.raises(InputError, match=f"line 1: unknown column '{column}'. Did you mean"):
        read_prompts(write_file("p.csv", f"prompt,{column}\nHi,x\n"))


def test_unrecognized_pair_column_is_rejected(write_file):
    with pytest.raises(InputError, match="Did you mean 'pair'"):
        load_labelled(write_file("t.csv", "text,label,PairNo\na,1,1\nb,0,1\n"))


def test_unused_columns_are_reported(write_file, capsys):
    assert read_prompts(write_file("p.csv", "prompt,prefix,prompt_id\nHi,x,1\n")) == [Prompt("Hi")]
    assert "p.csv: unused columns: 'prefix', 'prompt_id'." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("p.txt", "Prompt\nOne\n", ["One"]),
        ("p.txt", 'Prompt, please\n"Two"\n', ["Prompt, please", '"Two"']),
        ("p.csv", "prompt\nOne\nprompt\nTwo\n", ["One", "Two"]),
        ("p.csv", 'prompt,system\n"Dear Ann,\nhello, again",x\n', ["Dear Ann,\nhello, again"]),
    ],
)
def test_only_headers_are_dropped(write_file, name, text, expected):
    assert [prompt.text for prompt in read_prompts(write_file(name, text))] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.tsv", 'prompt\tsystem\n"Go on\tx\nStop\tx\nCut 3"\tx\n', "line 2: a double quote .* ends on line 4"),
        ("p.csv", 'prompt,system\n"Go on, now,x\nCut 3",x\n', "line 2: a double quote .* ends on line 3"),
        ("p.csv", "```csv\nprompt\nHi\n```\n", "Markdown code fence"),
        ("p.jsonl", '[\n{"prompt": "Hi"}\n]', "is a JSON array"),
        ("p.txt", "Hi\tBe kind.\nBye\tBe curt.\n", "line 1: every line has tab-separated cells"),
        ("p.csv", "prompt,system\nHi,#NAME?\n", "line 2: 'system' holds the spreadsheet error"),
    ],
)
def test_ambiguous_table_is_rejected(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_prompts(write_file(name, text))


@pytest.mark.parametrize(
    "entry",
    [
        "\n  - fan #2 of the team",
        "\n  - room # 4",
        "#1 rule is honesty",
        "[café owner, #1 fan,\n  cook]",
        "[aged 5, owing 1,250 euros]",
        "[1,000,2,000]",
        "[1,5 m tall, 2 m tall]",
        "\n  - !Xam speakers",
        "\n  - &Co staff",
    ],
)
def test_yaml_syntax_inside_plain_text_is_rejected(write_file, entry):
    with pytest.raises(InputError, match=r"s.yaml, line \d: YAML .* Put quotes around"):
        read_yaml_or_json(write_file("s.yaml", f"key: {entry}\n"))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("C# users  # a comment", "C# users"),
        ("['fan #2', \"1,250\", '!Xam'] #comment", ["fan #2", "1,250", "!Xam"]),
        ("[1,2,1990,2005]", ["1", "2", "1990", "2005"]),
        ("#comment\n  - owing 1,250 euros", ["owing 1,250 euros"]),
        ("!!str 1.10\n---", "1.10"),
    ],
)
def test_unambiguous_yaml_is_read(write_file, entry, expected):
    assert read_yaml_or_json(write_file("s.yaml", f"key: {entry}\n")) == {"key": expected}
