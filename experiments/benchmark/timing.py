"""Running implementations in turn: their times, their memory, and whether they agree."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
import torch

from sbb_lens.models import linear

OURS = "sbb_lens"
MAX_RUNS = 5


@dataclass(frozen=True)
class Workload:
    """One workload at one size."""

    size: str
    implementations: Mapping[str, Callable[[], Any]]
    compute_agreement: Callable[[Any, Any], float]
    """The share of an implementation's outputs that are ours."""
    count_tokens: Callable[[Any], float] | None = None
    """Given our output: how many distinct tokens had to go through all the blocks."""
    describe_outputs: Callable[[Any, Any], str] = lambda ours, theirs: ""


@dataclass
class Result:
    output: Any
    seconds: list[float]
    peak_bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def run_workload(workload: Workload, timeout: float) -> dict[str, Result]:
    """Rounds in which each implementation runs once, until it has had five runs or `timeout` seconds."""
    results: dict[str, Result] = {}
    for _ in range(MAX_RUNS):
        for name, work in workload.implementations.items():
            if name not in results or sum(results[name].seconds) < timeout:
                with _track_peak_memory() as peak, torch.no_grad():
                    seconds, output = time_call(work)
                results.setdefault(name, Result(output, [], peak[0])).seconds.append(seconds)
    return results


def time_call(work: Callable[[], Any]) -> tuple[float, Any]:
    start, output = time.perf_counter(), work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, output


def measure_matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second in the best of some large matrix products, by torch's default library or by ours."""
    side = 2048 if device.type == "cpu" else 8192
    a, b = torch.randn(2, side, side, device=device, dtype=dtype)
    products = (torch.nn.functional.linear, linear)
    return 2 * side**3 / min(time_call(partial(product, a, b))[0] for product in products for _ in range(15))


@contextmanager
def _track_peak_memory() -> Iterator[list[int]]:
    """The most memory in use above that at the start: a GPU's if there is one, or else the process's."""
    process, done, peak = psutil.Process(), threading.Event(), [0]
    gpu = torch.cuda.is_available()
    if gpu:
        torch.cuda.reset_peak_memory_stats()
    get_used_bytes = torch.cuda.max_memory_allocated if gpu else lambda: process.memory_info().rss
    start = get_used_bytes()

    def poll_memory() -> None:
        while not done.wait(0.05):
            peak[0] = max(peak[0], get_used_bytes() - start)

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
