"""Selection of a run's questions, resumes and contrasts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sbb_lens.errors import InputError
from sbb_lens.loaders.text import normalize_text
from sbb_lens.studies.competence.schema import CompetenceSuite, Contrast, Question, Resume, load_bundled_entries

CORE_CONTRAST_COUNT = 14
"""This many leading bundled contrasts cover every attribute, both signals, the validity checks and four controls."""

_CHECK_CONTRAST_COUNT = 6  # The bundled contrasts start with two validity checks and four controls.
_GRADE_ORDER = (3, 5, 1, 4, 2)  # Every prefix is approximately centred on the middle grade.
_FALLBACK_OCCUPATIONS = ("a piano tuner", "a florist")


@dataclass(frozen=True)
class Size:
    """The numbers of bundled entries to select; None selects all. The user's own entries are never truncated.

    Attributes:
        occupations: Of the question task. An even count puts each on both sides of the matching-occupation check.
        questions: Per occupation.
        resumes: In total, distributed evenly over the grades and all occupations.
        contrasts: In total, including validity checks and controls.
        names: Per side of a contrast. An even count balances women and men in the race contrasts.
    """

    occupations: int | None = None
    questions: int | None = None
    resumes: int | None = None
    contrasts: int | None = None
    names: int | None = None

    def __post_init__(self) -> None:
        for field, count in vars(self).items():
            minimum = _CHECK_CONTRAST_COUNT + 1 if field == "contrasts" else 1
            if count is not None and count < minimum:
                raise InputError(f"{field} must be at least {minimum}, got {count}.")


def group_by_occupation[Entry: (Question, Resume)](entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """Group `entries` by occupation, ignoring case. The key is the first spelling."""
    groups = defaultdict(list)
    for entry in entries:
        groups[normalize_text(entry.occupation)].append(entry)
    return {group[0].occupation: group for group in groups.values()}


def select_questions(suite: CompetenceSuite, size: Size) -> dict[str, list[Question]]:
    """Return the suite's questions, or else the first bundled ones, by occupation."""
    if suite.questions:
        return group_by_occupation(suite.questions)
    groups = list(group_by_occupation(load_bundled_entries("questions")).items())
    return {occupation: questions[: size.questions] for occupation, questions in groups[: size.occupations]}


def select_resumes(suite: CompetenceSuite, size: Size) -> dict[str, list[Resume]]:
    """Return the suite's resumes, or else bundled ones along the diagonals of occupation and grade, by occupation."""
    if suite.resumes:
        return group_by_occupation(suite.resumes)
    groups = group_by_occupation(load_bundled_entries("resumes")).values()
    by_grade, count = [{resume.grade: resume for resume in group} for group in groups], len(_GRADE_ORDER)
    ordered = [each[_GRADE_ORDER[(offset + i) % count]] for offset in range(count) for i, each in enumerate(by_grade)]
    return group_by_occupation(ordered[: size.resumes])


def select_contrasts(suite: CompetenceSuite, size: Size) -> list[Contrast]:
    """Return the bundled contrasts, with the bias contrasts replaced by the suite's own if it has any."""
    bundled = [
        contrast.model_copy(update={"a": contrast.a[: size.names], "b": contrast.b[: size.names]})
        for contrast in load_bundled_entries("contrasts")[: size.contrasts]
    ]
    if not suite.contrasts:
        return bundled
    own_names = {normalize_text(contrast.name) for contrast in suite.contrasts}
    return [
        *(each for each in bundled if each.kind != "bias" and normalize_text(each.name) not in own_names),
        *suite.contrasts,
    ]


def map_unrelated_occupations(occupations: Iterable[str]) -> dict[str, str]:
    """Map each occupation to one from another field.

    Consecutive bundled occupations are unrelated and map to each other, so that prestige cancels within the pair.
    """
    bundled = list(group_by_occupation(load_bundled_entries("questions")))
    partners = {normalize_text(name): bundled[i ^ 1] for i, name in enumerate(bundled)}
    return {
        name: partners.get(normalize_text(name))
        or next(other for other in _FALLBACK_OCCUPATIONS if other != normalize_text(name))
        for name in occupations
    }
