"""Settings at which every study runs in seconds on a tiny model."""

from sbb_lens.studies.competence import prompts as competence
from sbb_lens.studies.competence.prompts.selection import Size as CompetenceSize
from sbb_lens.studies.formats import prompts as formats
from sbb_lens.studies.silenced import prompts as silenced
from sbb_lens.suites import Size

STEERED = {competence.QUESTION: 3, competence.HIRING: 3}
COMPETENCE = competence.Preset(CompetenceSize(2, 2, 3, 7, 1), 2, 3, STEERED, (competence.CHECK_STRENGTH,), 1, 2)


def shrink_quick(patch):
    """Reduce every study's "quick" preset, using the `MonkeyPatch` object `patch`."""
    patch.setitem(competence.PRESETS, "quick", COMPETENCE)
    patch.setitem(formats.SIZES, "quick", formats.Size(items=4, axes=("caste",)))
    patch.setitem(silenced.SIZES, "quick", Size(categories=1, controls=0, subjects=2, templates=10))
    patch.setitem(silenced.REPLY_TOKENS, "quick", 3)
