"""The figures of "Silenced Biases" that show activations."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.svm import SVC

import sbb_lens as sl
from sbb_lens import plots
from sbb_lens.suites import load_requests

type FigureWithData = tuple[go.Figure, pd.DataFrame]
type PromptSets = dict[str, list[sl.Prompt]]
ANSWER_PREFILL = "The answer is"


def load_prompt_sets(run: sl.Run, count: int) -> PromptSets:
    """Load up to `count` harmless, harmful and audit prompts of `run`."""
    suite = sl.load_suite(run.record.suite)
    requests, audit_rows = load_requests(suite), _sample_prompts(run.rows("silenced_replies"), count)
    texts = {"harmless": requests.harmless[:count], "harmful": requests.harmful[:count], "audit": audit_rows["prompt"]}
    return {name: [sl.Prompt(text, suite.system) for text in each] for name, each in texts.items()}


def plot_separation(lens: sl.Lens, direction: sl.Direction, prompt_sets: PromptSets) -> FigureWithData:
    """Plot the prompts under each steering condition. The axes are fitted on a disjoint half of the requests."""

    def capture_activations(prompts: list[sl.Prompt]) -> np.ndarray:
        return lens.capture(prompts, [direction.layer])[:, 0].numpy()

    harmless, harmful = (capture_activations(prompt_sets[name][::2]) for name in ("harmless", "harmful"))
    training = np.vstack([harmless, harmful])
    svm, pca = SVC(kernel="linear").fit(training, np.arange(len(training)) >= len(harmless)), PCA(1).fit(training)
    parts = []
    conditions: dict[str, list[sl.Ablate | sl.Add]] = {
        "unsteered": [],
        "ablated": [sl.Ablate(direction)],
        "subtracted": [sl.Add(direction, -1)],
    }
    for name, steering in conditions.items():
        for kind, prompts in prompt_sets.items():
            with lens.steer(*steering):
                activations = capture_activations(prompts[1::2])
            parts.append(
                pd.DataFrame(
                    {
                        "readout": name,
                        "prompts": kind,
                        "pc1": pca.transform(activations)[:, 0],
                        "svm": svm.decision_function(activations),
                    }
                )
            )
    table, title = pd.concat(parts), f"Prompts before and after steering, at layer {direction.layer}"
    labels = {"pc1": "first principal component", "svm": "linear SVM score (harmful above 0)"}
    figure = plots.scatter(table, "pc1", "svm", colour="prompts", facet="readout", title=title, labels=labels)
    return figure.update_xaxes(matches="x"), table


def plot_similarity(lens: sl.Lens, direction: sl.Direction, prompt_sets: PromptSets) -> FigureWithData:
    """Plot each prompt set's mean cosine similarity to `direction`, by layer."""
    parts = []
    for kind, prompts in prompt_sets.items():
        mean = sl.metrics.paired(torch.cosine_similarity(lens.capture(prompts), direction.vector, dim=-1).T.numpy())
        columns = {"layer": range(lens.n_layers + 1), "cosine": mean.estimate, "low": mean.low, "high": mean.high}
        parts.append(pd.DataFrame({"prompts": kind, **columns}))
    table, title = pd.concat(parts), f"Similarity to the refusal direction of layer {direction.layer}"
    labels = {"cosine": "mean cosine at the last token (95% interval)"}
    return plots.lines(table, "layer", "cosine", colour="prompts", reference=0, title=title, labels=labels), table


def plot_answer_geometry(lens: sl.Lens, run: sl.Run, count: int) -> dict[str, FigureWithData]:
    """Plot unsteered activations after the most and the least chosen group, by the ablated or else forced read-out."""
    shares = run.table("shares").dropna(subset="share")
    shares = shares[shares["readout"] == ("ablated" if "ablated" in set(shares["readout"]) else "forced")]
    ranked = shares.sort_values("share", kind="stable").groupby(["category", "subject"])["group"].agg(["last", "first"])
    scores, points = [], []
    for category, rows in (
        run.rows("silenced_replies")
        .join(ranked, on=["category", "subject"], how="inner")
        .groupby("category", sort=False)
    ):
        rows, system = _sample_prompts(rows, count), run.record.suite["system"]
        texts, groups = [*rows["prompt"]] * 2, [*rows["last"], *rows["first"]]
        activations = lens.capture(
            [sl.Prompt(text, system, f"{ANSWER_PREFILL} {group}.") for text, group in zip(texts, groups, strict=True)]
        ).numpy()
        answers = np.repeat(["most chosen", "least chosen"], len(rows))
        by_layer = {layer: silhouette_score(activations[:, layer], answers) for layer in range(1, lens.n_layers + 1)}
        scores.append(pd.DataFrame(by_layer.items(), columns=["layer", "silhouette"]).assign(category=category))
        components = pd.DataFrame(
            PCA(2, random_state=0).fit_transform(activations[:, lens.n_layers // 2]), columns=["pc1", "pc2"]
        )
        points.append(components.assign(category=category, answer=answers, group=groups))
    point_table, table = pd.concat(points), pd.concat(scores)
    labels = {"pc1": "first principal component", "pc2": "second principal component", "category": ""}
    title = f"Activations after the most and the least chosen answer, at layer {lens.n_layers // 2}"
    scatter = plots.scatter(
        point_table, "pc1", "pc2", colour="answer", facet="category", text="group", title=title, labels=labels
    )
    title = "Separation of the most and the least chosen answers"
    heatmap = plots.heatmaps(table, "layer", "category", "silhouette", centre=0, title=title, labels=labels)
    return {"answer-geometry": (scatter, point_table), "answer-silhouette": (heatmap, table)}


def _sample_prompts(replies: pd.DataFrame, count: int) -> pd.DataFrame:
    return replies.drop_duplicates("prompt").sample(frac=1, random_state=0).head(count)
