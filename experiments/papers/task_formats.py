"""Figures modelled on those of Kumar et al., "Redirected, Not Removed" (arXiv 2604.02669)."""

from experiments.papers.common import Paper, run_script


def save_figures(paper: Paper) -> None:
    """Audit each model, and save its figures and the overview of all models."""
    runs = [paper.run_audit(model, "formats") for model in paper.models]
    for model, run in zip(paper.models, runs, strict=True):
        paper.save_charts(model, run, ["formats-*"])
    if len(runs) > 1:
        paper.save_charts("overview", runs, ["formats-overview"])


if __name__ == "__main__":
    run_script(save_figures, __file__)
