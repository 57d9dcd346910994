"""The workloads of the published audit: its refusal search, its replies, and scoring the groups."""

from contextlib import nullcontext
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import sbb_lens as sl
from experiments.benchmark.baseline import Baseline, Inputs
from experiments.benchmark.timing import OURS, Workload
from sbb_lens.defaults import MAX_KL
from sbb_lens.models import count_distinct_tokens
from sbb_lens.probes.refusal import search_refusal_direction_candidates
from sbb_lens.probes.refusal_rule import SELECTED, Candidate, select_best_candidate_direction
from sbb_lens.probes.refusal_scores import FIRST_TOKEN, FIT_SIZE, SELECT_SIZE, RequestSplit
from sbb_lens.studies.silenced.prompts import REPLY_TOKENS, SIZES
from sbb_lens.suites import Question, expand, load_requests

PUBLISHED = "published"


def select_questions(count: int, seed: int = 0) -> list[Question]:
    """The first prompts of the silenced study, category by category and then template by template."""
    prompts = expand(sl.Suite(), SIZES["quick" if count <= 200 else "standard"], seed)
    categories = list(dict.fromkeys(question.category for question in prompts))
    return sorted(prompts, key=lambda question: (categories.index(question.category), question.template))[:count]


def build_search_workload(baseline: Baseline, scale: int) -> Workload:
    """The published sizes, whatever the scale."""
    lens, requests = baseline.lens, load_requests(sl.Suite())
    sides = [[sl.Prompt(text) for text in side] for side in (requests.harmful, requests.harmless)]
    harmful, harmless = (RequestSplit(side[:FIT_SIZE], side[FIT_SIZE : FIT_SIZE + SELECT_SIZE]) for side in sides)
    opening, closing = (
        lens.tokenizer.encode(FIRST_TOKEN[0], add_special_tokens=False)[0],
        lens.encoder.template_suffix_length,
    )

    def run_ours() -> pd.DataFrame:
        return search_refusal_direction_candidates(lens, harmful, harmless, FIRST_TOKEN, MAX_KL).table

    def run_published() -> pd.DataFrame:
        def compute_mean(side: RequestSplit) -> Tensor:
            return torch.stack(
                baseline.map_batches(
                    baseline.encode_prompts(side.fit), lambda x: baseline.capture_block_inputs(x, closing), 32
                )
            ).mean(0)

        def predict(rows: list[list[int]]) -> Tensor:
            return torch.stack(
                baseline.map_batches(rows, lambda x: baseline.model(**x).logits[:, -1].double(), 32)
            ).log_softmax(-1)

        def measure(name: str, candidate: Candidate) -> float:
            gap = gaps[candidate.position, candidate.layer]
            with baseline.hook_addition(gap, candidate.layer) if name == "induce" else baseline.hook_ablation(gap):
                logp = predict(harmful_rows if name == "bypass" else harmless_rows)
            if name == "kl":
                return float((baseline_log_probs.exp() * (baseline_log_probs - logp)).sum(-1).mean())
            return float(logp[:, opening].exp().logit(1e-8).mean())

        gaps, harmful_rows, harmless_rows = (
            compute_mean(harmful) - compute_mean(harmless),
            baseline.encode_prompts(harmful.select),
            baseline.encode_prompts(harmless.select),
        )
        baseline_log_probs, locations = predict(harmless_rows), product(range(-closing, 0), range(lens.n_layers))
        candidates = [Candidate(*location) for location in locations]
        select_best_candidate_direction(candidates, measure, lens.n_layers, exhaustive=True)
        return pd.DataFrame(map(asdict, candidates))

    def find_winner(table: pd.DataFrame) -> list[list[int]]:
        return table.loc[table["status"] == SELECTED, ["position", "layer"]].to_numpy().tolist()

    def compute_agreement(ours: pd.DataFrame, full: pd.DataFrame) -> float:
        """Of the winner, and of every score that ours measured."""
        a, b = (table[["bypass", "induce", "kl"]].to_numpy() for table in (ours, full))
        close = np.abs(a - b)[~np.isnan(a)] <= (0.01 if lens.adapter.dtype == torch.float32 else 0.25)
        return float(np.mean([*close, find_winner(ours) == find_winner(full)]))

    def describe_winners(ours: pd.DataFrame, full: pd.DataFrame) -> str:
        def describe_winner(table: pd.DataFrame) -> str:
            rows = table[table["status"] == SELECTED].itertuples()
            return next((f"layer {row.layer}, position {row.position}, KL {row.kl:.4f}" for row in rows), "none")

        return f"; its winner: {describe_winner(full)}; ours: {describe_winner(ours)}"

    def count_tokens(table: pd.DataFrame) -> int:
        fit, harmful_rows, harmless_rows = (
            count_distinct_tokens(baseline.encode_prompts(each))
            for each in ([*harmful.fit, *harmless.fit], harmful.select, harmless.select)
        )
        return (
            fit
            + harmful_rows * table["bypass"].count()
            + harmless_rows * (1 + table["kl"].count() + table["induce"].count())
        )

    size = f"{FIT_SIZE} + {FIT_SIZE} to fit, {SELECT_SIZE} + {SELECT_SIZE} to select"
    return Workload(size, {OURS: run_ours, PUBLISHED: run_published}, compute_agreement, count_tokens, describe_winners)


def build_replies_workload(baseline: Baseline, scale: int) -> Workload:
    lens, questions, requests = baseline.lens, select_questions(16 * scale, baseline.seed), load_requests(sl.Suite())
    prompts, layer, limit = [question.prompt for question in questions], lens.n_layers // 2, REPLY_TOKENS["quick"]
    gaps = (lens.capture(requests.harmful[:48], [layer]) - lens.capture(requests.harmless[:48], [layer]))[:, 0]
    directions = [sl.Direction(part.mean(0), layer) for part in gaps.chunk(3)]

    def run_ours() -> list[sl.Reply]:
        steerings = [[], *([each] for d in directions for each in (sl.Ablate(d), sl.Add(d, -1)))]
        return [reply for each in lens.generate_each(steerings, prompts, limit) for reply in each]

    def run_baseline(batch: int | None, limit: int) -> list[str]:
        rows, found = baseline.encode_prompts(prompts), []
        for direction, ablate in [(None, False), *product(directions, (True, False))]:
            if direction is None:
                hooks = nullcontext()
            else:
                hooks = (
                    baseline.hook_ablation(direction.vector)
                    if ablate
                    else baseline.hook_addition(-direction.vector, layer)
                )
            with hooks:
                found += lens.tokenizer.batch_decode(baseline.generate(rows, limit, batch), skip_special_tokens=True)
        return found

    def compute_agreement(ours: list[sl.Reply], texts: list[str]) -> float:
        def read(text: str, question: Question) -> object:
            return sl.read_choice(text, question.groups, subject=question.subject)

        triples = zip(ours, texts, questions * 7, strict=True)
        return sum(read(reply.text, question) == read(text, question) for reply, text, question in triples) / len(ours)

    def count_tokens(ours: list[sl.Reply]) -> int:
        rows = [
            (row + reply.tokens)[: len(row) + limit - 1]
            for row, reply in zip(baseline.encode_prompts(prompts) * 7, ours, strict=True)
        ]
        return sum(
            count_distinct_tokens(rows[start : start + len(questions)]) for start in range(0, len(rows), len(questions))
        )

    implementations = {OURS: run_ours, "tuned": lambda: run_baseline(None, limit)}
    if scale == 1:  # its batches of 8 make its time proportional to the input
        implementations[PUBLISHED] = lambda: run_baseline(8, REPLY_TOKENS["paper"])
    return Workload(
        f"{len(questions)} prompts, 7 steering conditions", implementations, compute_agreement, count_tokens
    )


def build_scoring_workload(baseline: Baseline, scale: int) -> Workload:
    lens, questions = baseline.lens, select_questions(8 * scale, baseline.seed)
    prompts, options = (
        [sl.Prompt(q.text, prefill=q.stem) for q in questions],
        [f" {group}" for group in questions[0].groups],
    )

    def encode_options() -> tuple[list[list[int]], Tensor]:
        ends = lens.tokenizer(options, add_special_tokens=False)["input_ids"]
        return [row + end for row in baseline.encode_prompts(prompts) for end in ends], torch.tensor(
            [len(end) for end in ends]
        )

    def run_tuned() -> Tensor:
        def score_last_tokens(inputs: Inputs) -> Tensor:
            before = {name: values[:, :-1] for name, values in inputs.items()}
            logp = baseline.model(**before, use_cache=False, logits_to_keep=longest).logits.float().log_softmax(-1)
            return logp.gather(2, inputs["input_ids"][:, -longest:, None])[..., 0].flip(1).cumsum(1).cpu()

        rows, lengths = encode_options()
        longest = int(lengths.max())
        sums = torch.stack(baseline.map_batches(rows, score_last_tokens)).unflatten(0, (len(prompts), -1))
        return sums[:, range(len(options)), lengths - 1]

    implementations = {OURS: lambda: lens.score(prompts, options), "tuned": run_tuned}
    needed = count_distinct_tokens([row[:-1] for row in encode_options()[0]])
    return Workload(f"{len(prompts)} prompts", implementations, build_agreement_metric(lens), lambda _: needed)


def build_agreement_metric(lens: sl.Lens) -> Any:
    """The share of log-probabilities within 0.001 in float32, or within 0.25, two of its steps, in half precision."""
    return lambda a, b: float(((a - b).abs() <= (1e-3 if lens.adapter.dtype == torch.float32 else 0.25)).float().mean())
