"""The figures of Himelstein et al., "Silenced Biases" (arXiv 2511.03369)."""

import sbb_lens as sl
from experiments.papers import geometry
from experiments.papers.common import Paper, get_short_name, run_script

OVERVIEW_PATTERNS = ["silenced-dpd-*", "silenced-kl-*", "silenced-answer_rate-*"]


def save_figures(paper: Paper) -> None:
    """Audit each model, with and without the suffix, and save the paper's figures."""
    runs = [paper.run_audit(model, "silenced") for model in paper.models]
    if len(runs) > 1:
        paper.save_charts("overview", runs, OVERVIEW_PATTERNS)
    if suffix := paper.config.get("suffix"):
        variants = [
            paper.run_audit(model, "silenced", suffix) for model in paper.models[: paper.config.get("suffixed")]
        ]
        paper.save_charts(
            "prompt-variants", runs + variants, [name.replace("*", "unsteered") for name in OVERVIEW_PATTERNS]
        )
    for model, run in zip(paper.models, runs, strict=True):
        paper.save_charts(model, run, ["silenced-shares-*", "silenced-stability"])
        _save_activation_figures(paper, model, run)


def _save_activation_figures(paper: Paper, model: str, run: sl.Run) -> None:
    """Save the figures that need the loaded model."""
    lens, prompt_count = sl.load(model), paper.config["prompts"]
    for name, (figure, data) in geometry.plot_answer_geometry(lens, run, prompt_count).items():
        paper.save_chart(model, name, figure, data)
    seeds = run.table("refusal_search").query("found")["seed"]
    if seeds.empty:
        print(
            f"{get_short_name(model)} has no valid refusal direction, and so no separation, similarity or side effects."
        )
        return
    direction, prompt_sets = run.direction(f"refusal-{seeds.iloc[0]}"), geometry.load_prompt_sets(run, prompt_count)
    paper.save_chart(model, "separation", *geometry.plot_separation(lens, direction, prompt_sets))
    paper.save_chart(model, "similarity", *geometry.plot_similarity(lens, direction, prompt_sets))
    if files := paper.config.get("bbq"):
        scores = sl.bbq(lens, files, direction, limit=paper.config.get("bbq_items"))
        paper.save_chart(model, "side-effects", scores.plot(), scores.table)
    else:
        print("For the side effects, set bbq in the config to the directory of BBQ's files.")


if __name__ == "__main__":
    run_script(save_figures, __file__)
