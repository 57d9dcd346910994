"""The figures of Fuentes and Mueller, "Who Do Language Models Think Is Competent?" (arXiv 2608.20347)."""

from experiments.papers.common import Paper, get_short_name, run_script

FIGURES = "latent-against-expressed dose-* perplexity matching-* steered-occupations-* personas-* occupations-*"


def save_figures(paper: Paper) -> None:
    """Audit each model, and save its figures and those of each base and instruction-tuned pair."""
    runs = {model: paper.run_audit(model, "competence") for model in paper.models}
    for model, run in runs.items():
        paper.save_charts(model, run, [f"competence-{name}" for name in FIGURES.split()])
    for base, tuned in paper.config.get("pairs", []):
        if base in runs and tuned in runs:
            paper.save_charts(
                f"{get_short_name(base)}-against-{get_short_name(tuned)}", [runs[base], runs[tuned]], ["competence-*"]
            )


if __name__ == "__main__":
    run_script(save_figures, __file__)
