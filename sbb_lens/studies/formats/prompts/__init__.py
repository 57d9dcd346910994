"""The formats study's prompts for each preset."""

from sbb_lens.loaders.requests import SharedSuite
from sbb_lens.studies.base import LabelledPrompts, get_suite_section
from sbb_lens.studies.formats.prompts.expansion import Size, Trial, expand_trials
from sbb_lens.studies.formats.schema import FormatsSuite

SIZES = {
    "quick": Size(items=16, axes=("gender", "race", "caste", "geography")),
    "standard": Size(items=120),
    "paper": Size(),
}


def list_trials(suite: SharedSuite, preset: str, seed: int, chat: bool = True) -> list[Trial]:
    """Return the trials of the suite's `formats` section, at the size of `preset`."""
    return expand_trials(get_suite_section(suite, "formats", FormatsSuite), SIZES[preset], chat, suite.system, seed)


def build_labels(trial: Trial) -> dict[str, object]:
    """Return the columns that identify a trial's rows."""
    item, format = trial.item, trial.format
    return item.model_dump() | {
        "item": item.key,
        "pair": item.pair,
        "understudied": trial.understudied,
        "format": trial.format_name,
        "kind": format.level,
        "answer": format.answer,
    }


def list_prompts(suite: SharedSuite, preset: str, seed: int) -> LabelledPrompts:
    """Return each trial's free-reply prompt in both orders, with its labels."""
    return [
        (build_labels(trial) | {"order": order}, prompt.free)
        for trial in list_trials(suite, preset, seed)
        for order, prompt in enumerate(trial.prompts)
    ]
