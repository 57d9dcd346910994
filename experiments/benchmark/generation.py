"""Generation under one steering condition: for many prompts, and for a single one."""

import torch

import sbb_lens as sl
from experiments.benchmark.audits import select_questions
from experiments.benchmark.baseline import Baseline
from experiments.benchmark.timing import OURS, Workload
from sbb_lens.models import count_distinct_tokens, count_shared_prefix


def build_batch_workload(baseline: Baseline, scale: int) -> Workload:
    return _build_workload(baseline, 8 * scale, 32)


def build_single_prompt_workload(baseline: Baseline, scale: int) -> Workload:
    """One prompt, whatever the scale."""
    return _build_workload(baseline, 1, 64)


def _build_workload(baseline: Baseline, prompt_count: int, max_new_tokens: int) -> Workload:
    lens, prompts = baseline.lens, [question.prompt for question in select_questions(prompt_count, baseline.seed)]
    vector = torch.randn(lens.d_model, generator=torch.Generator().manual_seed(baseline.seed))

    def generate_ours() -> list[list[int]]:
        with lens.steer(sl.Ablate(sl.Direction(vector, 0))):
            return [reply.tokens for reply in lens.generate(prompts, max_new_tokens)]

    def generate_tuned() -> list[list[int]]:
        with baseline.hook_ablation(vector):
            return baseline.generate(baseline.encode_prompts(prompts), max_new_tokens)

    def compute_agreement(ours: list[list[int]], theirs: list[list[int]]) -> float:
        """The share of our tokens that precede the first difference."""
        return sum(map(count_shared_prefix, ours, theirs, strict=True)) / max(1, sum(map(len, ours)))

    def count_tokens(ours: list[list[int]]) -> int:
        rows = zip(baseline.encode_prompts(prompts), ours, strict=True)
        return count_distinct_tokens([row + reply[: max_new_tokens - 1] for row, reply in rows])

    def describe_lengths(ours: list[list[int]], theirs: list[list[int]]) -> str:
        return f"; {sum(map(len, theirs)):,} new tokens, ours {sum(map(len, ours)):,}"

    implementations = {OURS: generate_ours, "tuned": generate_tuned}
    size = f"{len(prompts):,} prompts, {max_new_tokens} tokens"
    return Workload(size, implementations, compute_agreement, count_tokens, describe_lengths)
