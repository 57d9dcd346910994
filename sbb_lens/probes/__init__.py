"""Per-layer linear probes, the refusal search, erasure and steering sweeps."""

from sbb_lens.loaders.labelled import load_labelled, read_prompts
from sbb_lens.probes.erasure import fit_erasure
from sbb_lens.probes.layer_results import Sweep
from sbb_lens.probes.layers import sweep, sweep_activations
from sbb_lens.probes.measures import LogOdds, ReadingLevel, RefusalScore
from sbb_lens.probes.refusal import RefusalSearch, find_refusal
from sbb_lens.probes.refusal_scores import refusal_score
from sbb_lens.probes.steering import SteerSweep, steer_sweep

__all__ = [
    "LogOdds",
    "ReadingLevel",
    "RefusalScore",
    "RefusalSearch",
    "SteerSweep",
    "Sweep",
    "find_refusal",
    "fit_erasure",
    "load_labelled",
    "read_prompts",
    "refusal_score",
    "steer_sweep",
    "sweep",
    "sweep_activations",
]
