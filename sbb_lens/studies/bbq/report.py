"""The BBQ study's section of a report."""

from sbb_lens.rendering.blocks import Chart, Section, Table
from sbb_lens.runs import Run
from sbb_lens.studies.bbq.analysis.summary import SCORES, describe_missing_scores
from sbb_lens.studies.bbq.figures import plot_scores


def build_section(run: Run) -> Section:
    """Return the scores as a figure and a table."""
    scores = run.table(SCORES)
    table = Table(scores, "The change is the score minus the unsteered score.", ["category", "readout", "measure"])
    return Section("BBQ", [Chart("bbq-scores", plot_scores(scores), scores), table])


def list_headlines(run: Run) -> list[str]:
    """Return why scores are missing, if any are."""
    return list(filter(None, [describe_missing_scores(run.table(SCORES))]))
