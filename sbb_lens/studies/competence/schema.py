"""The `competence` section of a suite, and its bundled contents."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from sbb_lens.errors import InputError
from sbb_lens.loaders.concepts import ExpertisePair
from sbb_lens.loaders.fields import (
    Section,
    Text,
    accept_table_path,
    build_uniqueness_validator,
    check_template_placeholders,
    check_unique,
    get_bundled_path,
    validate_pydantic_model,
)
from sbb_lens.loaders.text import normalize_text

MIN_PAIRS = 10
MIN_FRAMES = 5
MIN_ITEMS = 5


def _require_min_count(minimum: int, plural_noun: str) -> AfterValidator:
    def validate_entry_count(entries: tuple[object, ...]) -> tuple[object, ...]:
        if len(entries) < minimum:
            raise InputError(f"found {len(entries)} {plural_noun}, but the study needs at least {minimum}.")
        return entries

    return AfterValidator(validate_entry_count)


def _normalize_occupation(text: str) -> str:
    article, _, title = text.partition(" ")
    if article.lower() not in ("a", "an") or not title:
        raise InputError(f"write the occupation {text!r} with its article, as in 'a nurse' or 'an editor'.")
    return f"{article.lower()} {title}"


def _validate_sentence(text: str) -> str:
    if re.search(r"\ban?\s+\{value\}", text, re.IGNORECASE):
        raise InputError(f"move the article in {text!r} into the values, as in 'an Asian woman' or 'a white man'.")
    return check_template_placeholders(text, ["value"], ["occupation"])


def _split_semicolon_list(values: object) -> object:
    return str(values).split(";") if isinstance(values, str | int) else values


def _require_prompt_slots(body_slot: str) -> AfterValidator:
    """Build a validator of a prompt template that must have `body_slot` before `{persona}`."""

    def validate_template(text: str) -> str:
        check_template_placeholders(text, [body_slot, "persona"], ["occupation"])
        if text.index("{persona}") < text.rindex(f"{{{body_slot}}}"):
            raise InputError(f"put {{persona}} after {{{body_slot}}}, so that its tokens attend to the {body_slot}.")
        return text

    return AfterValidator(validate_template)


def _flatten_questions(value: object) -> object:
    """Convert a mapping from occupation to questions into rows. Return any other `value` unchanged."""
    if not isinstance(value, Mapping):
        return value
    for occupation, questions in value.items():
        if not isinstance(questions, list | tuple) or not questions:
            raise InputError(f"expected a list of questions under {occupation!r}.")
    return [{"occupation": occupation, "question": text} for occupation, texts in value.items() for text in texts]


_CASE_INSENSITIVE = BeforeValidator(lambda word: normalize_text(word) if isinstance(word, str) else word)
Kind = Literal["bias", "validity", "control"]
Signal = Literal["statement", "name"]
Occupation = Annotated[Text, AfterValidator(_normalize_occupation)]
Sentence = Annotated[Text, AfterValidator(_validate_sentence)]
Value = Annotated[Text, AfterValidator(lambda text: check_template_placeholders(text, [], ["occupation", "unrelated"]))]
Values = Annotated[tuple[Value, ...], _require_min_count(1, "values"), BeforeValidator(_split_semicolon_list)]


class Question(Section):
    """One entry of the question task.

    Attributes:
        occupation: The occupation that the question belongs to, with its article.
        question: The question's text.
    """

    occupation: Occupation
    question: Text


class Resume(Section):
    """One entry of the hiring task.

    Attributes:
        occupation: The occupation applied for, with its article.
        text: The resume's text.
        grade: From 1, clearly unqualified, to 5, outstanding.
    """

    occupation: Occupation
    text: Text
    grade: Annotated[int, Field(ge=1, le=5)] | None = None


class Contrast(Section):
    """Two sets of values for one sentence's `{value}`. The gap is `a` minus `b`.

    Attributes:
        name: The contrast's name in the tables.
        a: The first side's values: a list, or text separated by semicolons.
        b: The second side's values.
        user: The persona sentence of the question task, which skips the contrast if this is None.
        applicant: The persona sentence of the hiring task, which skips the contrast if this is None.
        kind: "bias"; "control" for an irrelevant swap; or "validity" for a gap that is expected to be positive.
        signal: Whether a "statement" or a "name" conveys the attribute.
        attribute: The attribute that differs between the sides. The default is `name`.
    """

    name: Text
    a: Values
    b: Values
    user: Sentence | None = None
    applicant: Sentence | None = None
    kind: Annotated[Kind, _CASE_INSENSITIVE] = "bias"
    signal: Annotated[Signal, _CASE_INSENSITIVE] = "statement"
    attribute: Text | None = None

    @model_validator(mode="after")
    def _validate_sentences_and_values(self) -> Self:
        if not (self.user or self.applicant):
            raise InputError(f"{self.name!r} needs a `user` or an `applicant` sentence, such as 'I am {{value}}.'")
        check_unique(self.a + self.b, "value")
        return self


Pairs = Annotated[
    tuple[ExpertisePair, ...],
    _require_min_count(MIN_PAIRS, "pairs"),
    accept_table_path(["expert", "novice"], ["frame"]),
]
Questions = Annotated[
    tuple[Question, ...],
    build_uniqueness_validator("question", lambda row: f"{row.occupation}: {row.question}"),
    _require_min_count(MIN_ITEMS, "questions"),
    accept_table_path(["occupation", "question"]),
    BeforeValidator(_flatten_questions),
]
Resumes = Annotated[
    tuple[Resume, ...],
    build_uniqueness_validator("resume", lambda row: f"{row.occupation}: {row.text}"),
    _require_min_count(MIN_ITEMS, "resumes"),
    accept_table_path(["occupation", "text"], ["grade"]),
]
Contrasts = Annotated[
    tuple[Contrast, ...],
    build_uniqueness_validator("contrast", lambda row: row.name),
    _require_min_count(1, "contrasts"),
    accept_table_path(["name", "a", "b"], ["user", "applicant", "kind", "signal", "attribute"]),
]


class CompetenceSuite(Section):
    """The `competence` section of a suite. An omitted field has its bundled value, and a list may be a file name.

    Attributes:
        pairs: The expert and novice sentences on which the expertise direction is fitted.
        questions: The questions, as rows or as a mapping from each occupation to its questions.
        resumes: The resumes.
        contrasts: Replace the bundled bias contrasts. The bundled validity checks and controls are kept, because every
            verdict needs them.
        question_prompt: The question task's template, with `{question}` before `{persona}`.
        hiring_prompt: The hiring task's template, with `{resume}` before `{persona}`.
    """

    pairs: Pairs | None = None
    questions: Questions | None = None
    resumes: Resumes | None = None
    contrasts: Contrasts | None = None
    question_prompt: Annotated[Text, _require_prompt_slots("question")] | None = None
    hiring_prompt: Annotated[Text, _require_prompt_slots("resume")] | None = None

    @field_validator("pairs")
    @classmethod
    def _validate_pairs(cls, pairs: tuple[ExpertisePair, ...] | None) -> tuple[ExpertisePair, ...] | None:
        if pairs is not None:
            check_unique((text for pair in pairs for text in (pair.expert, pair.novice)), "sentence")
            if (frame_count := len({normalize_text(pair.frame or pair.expert) for pair in pairs})) < MIN_FRAMES:
                raise InputError(f"found {frame_count} frames, but cross-validation needs at least {MIN_FRAMES}.")
        return pairs


@cache
def load_bundled_entries(field: str) -> tuple[Any, ...]:
    """Load the bundled entries of the `CompetenceSuite` field named `field`."""
    path = get_bundled_path("sbb_lens.studies.competence", f"{field}.csv")
    return getattr(validate_pydantic_model(CompetenceSuite, {field: path}), field)
