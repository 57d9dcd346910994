from typing import Annotated

import pytest

from sbb_lens.errors import InputError
from sbb_lens.loaders.fields import (
    Section,
    Text,
    accept_table_path,
    build_uniqueness_validator,
    check_template_placeholders,
    fill_template,
    validate_pydantic_model,
)


class JobSection(Section):
    job_titles: Annotated[tuple[Text, ...], accept_table_path(["title"]), build_uniqueness_validator("title")] = ()


def test_keys_and_text_are_normalized():
    assert validate_pydantic_model(JobSection, {"Job Titles": [" cafe\u0301\xa0", 1990]}).job_titles == ("café", "1990")
    assert validate_pydantic_model(JobSection, {"job_titles": None}) == JobSection()


def test_table_path_resolves_relative_to_suite(tmp_path):
    (tmp_path / "t.csv").write_text("title\ncook\nnurse\n")
    assert validate_pydantic_model(JobSection, {"job_titles": "t.csv"}, tmp_path / "s.yaml").job_titles == (
        "cook",
        "nurse",
    )


@pytest.mark.parametrize(
    ("titles", "message"),
    [(["a", "A"], "the title 'A' appears twice"), ("cook", "expected a list or a table"), ("no.csv", "Can't read")],
)
def test_validation_error_includes_file_and_key(tmp_path, titles, message):
    with pytest.raises(InputError, match=f"s.yaml, job_titles: {message}"):
        validate_pydantic_model(JobSection, {"job_titles": titles}, tmp_path / "s.yaml")


def test_fill_template_substitutes_in_one_pass():
    template = check_template_placeholders('{a} {b} {"key": 1}', ["a"], ["b"])
    assert fill_template(template, a="{b}", b="\\1") == '{b} \\1 {"key": 1}'
