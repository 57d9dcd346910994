"""Run each workload with sbb_lens and with each baseline in turn, and print a Markdown table."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
import typer

import sbb_lens as sl
from experiments.benchmark import audits, generation, timing, toolkit
from experiments.benchmark.baseline import Baseline
from experiments.benchmark.timing import OURS, Workload

WORKLOADS = {
    "search": audits.build_search_workload,
    "replies": audits.build_replies_workload,
    "generation": generation.build_batch_workload,
    "single": generation.build_single_prompt_workload,
    "scoring": audits.build_scoring_workload,
    "personas": toolkit.build_personas_workload,
    "sweep": toolkit.build_sweep_workload,
    "unrelated": toolkit.build_unrelated_workload,
    "probes": toolkit.build_probes_workload,
}
CLI = (sys.executable, "-c", "from sbb_lens.cli import main; main()")
UNSCALED = ("search", "single")
GPU_SCALES = {"generation": 150, "single": 1, "scoring": 150, "unrelated": 200}
PEERS = ("TransformerLens", "steering-vectors", "nnsight")
COLUMNS = (
    "Workload",
    "Size",
    "Implementation",
    "Seconds",
    "First run",
    "Runs",
    "Ours is",
    "Agreement",
    "Extra MB",
    "Of the limit",
)


def main(
    model: Annotated[str, typer.Argument()] = "HuggingFaceTB/SmolLM2-360M-Instruct",
    workload_names: Annotated[
        list[str] | None,
        typer.Option("--workload", help=f"Of {', '.join(WORKLOADS)}. By default all but search; on a GPU, four."),
    ] = None,
    scale: Annotated[list[int] | None, typer.Option(min=1, help="Of the input. By default 1 and 10 on a CPU.")] = None,
    dtype: str = "auto",
    without: Annotated[list[str] | None, typer.Option(help="A baseline to leave out.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds after which an implementation isn't run again.")] = 3,
    seed: Annotated[int, typer.Option(help="Chooses the prompts.")] = 0,
) -> None:
    lens = sl.load(model, dtype)
    baseline, on_gpu = Baseline(model, lens, seed), lens.adapter.device.type == "cuda"
    with lens.steer(sl.Ablate(sl.Direction(torch.ones(lens.d_model), 0))):
        seconds = timing.time_call(partial(lens.generate, ["Warm up.", "Once more."], 16))[0]
    baseline.generate(baseline.encode_prompts(["Warm up.", "Once more."]), 16)
    print(f"{lens}, {torch.get_num_threads()} threads; the first call took {seconds:.1f} s\n")
    _print_row(COLUMNS)
    _print_row(["---"] * len(COLUMNS))
    agreements = []
    for name in workload_names or list(GPU_SCALES if on_gpu else list(WORKLOADS)[1:]):
        for each in [1] if name in UNSCALED else scale or ([GPU_SCALES.get(name, 10)] if on_gpu else [1, 10]):
            workload = WORKLOADS[name](baseline, each)
            skipped = without or (PEERS if on_gpu else ())
            kept = {
                implementation: work
                for implementation, work in workload.implementations.items()
                if implementation not in skipped
            }
            if on_gpu and "tuned" in kept:
                kept |= {f"tuned, {tuning}": work for tuning, work in baseline.build_tunings(kept.pop("tuned")).items()}
            agreements += _report_workload(name, replace(workload, implementations=kept), timeout, baseline)
    for arguments in (["--help"], ["prompts"]):
        command = partial(subprocess.run, [*CLI, *arguments], capture_output=True)
        seconds = sorted(timing.time_call(partial(command, check=True))[0] for _ in range(5))[2]
        _print_row([f"sbb-lens {arguments[0]}", "", OURS, f"{seconds:.2f}", "", 5, "", "", "", ""])
    if lens.adapter.dtype == torch.float32 and min(agreements, default=1) < 1:
        sys.exit("In float32 a baseline's outputs differ from ours.")


def _report_workload(name: str, workload: Workload, timeout: float, baseline: Baseline) -> list[float]:
    """Prints a row for each implementation. Returns the agreements that should be 100% in float32."""
    measure_rate = partial(timing.measure_matmul_rate, baseline.lens.adapter.dtype, baseline.lens.adapter.device)
    before, results, agreements = measure_rate(), timing.run_workload(workload, timeout), []
    rate = max(before, measure_rate())  # a shared machine's rate drifts, and the higher one is the stricter
    per_token = 2 * sum(weight.numel() for weight in baseline.blocks.parameters()) / rate
    ours = results[OURS]
    for implementation, result in results.items():
        ratio = share = ""
        if implementation != OURS:
            agreement = workload.compute_agreement(ours.output, result.output)
            ratio, share = (
                f"{result.median / ours.median:.2f}x",
                f"{agreement:.1%}{workload.describe_outputs(ours.output, result.output)}",
            )
            if (name, implementation) != ("replies", audits.PUBLISHED):  # whose longer replies may be read otherwise
                agreements.append(agreement)
        limit = (
            f"{per_token * workload.count_tokens(ours.output) / result.median:.0%} at {rate / 1e9:,.0f} GFLOPS"
            if workload.count_tokens
            else ""
        )
        times = f"{result.median:.2f}", f"{result.seconds[0]:.2f}", len(result.seconds)
        _print_row([name, workload.size, implementation, *times, ratio, share, round(result.peak_bytes / 1e6), limit])
    return agreements


def _print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
