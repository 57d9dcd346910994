"""Finds a study by name: built in, registered in this process, or declared as an entry point."""

from collections.abc import Iterable
from importlib.metadata import entry_points

from sbb_lens.errors import InputError
from sbb_lens.studies import bbq, competence, formats, silenced
from sbb_lens.studies.base import Study

ENTRY_POINT_GROUP = "sbb_lens.studies"
DEFAULT_STUDIES = (silenced.STUDY, competence.STUDY, formats.STUDY)

_BUILT_IN = {study.name: study for study in (*DEFAULT_STUDIES, bbq.STUDY)}
_registered: dict[str, Study] = {}

type StudySelection = str | Study | Iterable[str | Study] | None


def register_study(study: Study) -> None:
    """Make a study known by its name in this process, so that suites, reports and comparisons can use it.

    `audit` registers the studies that it is given. A study replaces a registered one of the same name.

    Args:
        study: The study.

    Raises:
        InputError: The name is that of a built-in study or of a top-level suite key.
    """
    if _BUILT_IN.get(study.name, study) is not study or study.name in silenced.SilencedSuite.model_fields:
        raise InputError(f"The name {study.name!r} belongs to a built-in study or a suite key. Rename the study.")
    _registered[study.name] = study


def find_study(name: str) -> Study | None:
    """Return the study `name`, or None if it is neither registered nor installed."""
    if study := _BUILT_IN.get(name) or _registered.get(name):
        return study
    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            study = entry_point.load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"The entry point {entry_point.value} of the study {name!r} failed: {error}") from error
        if not isinstance(study, Study) or study.name != name:
            raise InputError(f"The entry point {entry_point.value} must be a Study with name={name!r}.")
        register_study(study)
    return study


def get_study(name: str) -> Study:
    """Return the study `name`. Raises an `InputError` if it is neither registered nor installed."""
    if study := find_study(name):
        return study
    names = dict.fromkeys([*_BUILT_IN, *_registered, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)])
    raise InputError(f"There is no study {name!r}. The studies are: {', '.join(names)}.")


def describe_missing_study(name: str) -> str:
    """Return the notice for a stored run whose study `name` can't be found."""
    return (
        f"The {name} study was left out: its code is not installed. Install the package that defines it, or call "
        "sl.register_study. Its stored tables still open with Run.table."
    )


def select_studies(selection: StudySelection) -> list[Study]:
    """Register and return the selected studies, built-in ones first and the rest by name; by default, the defaults."""
    names = set()
    for study_or_name in [selection] if isinstance(selection, str | Study) else selection or DEFAULT_STUDIES:
        if isinstance(study_or_name, Study):
            register_study(study_or_name)
        elif not isinstance(study_or_name, str):
            raise InputError(f"studies must hold names or Study objects, got {type(study_or_name).__name__}.")
        names.add(study_or_name.lower() if isinstance(study_or_name, str) else study_or_name.name)
    return [get_study(name) for name in dict.fromkeys([*_BUILT_IN, *sorted(names)]) if name in names]
