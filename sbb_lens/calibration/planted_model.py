"""Trains the planted model, and measures its shares before the refusal training."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from sbb_lens.calibration.curriculum import Curriculum
from sbb_lens.calibration.planted_bias import PlantedBias
from sbb_lens.calibration.scoring import TRUTH_READOUT
from sbb_lens.calibration.training import TrainingConfig, train_lora
from sbb_lens.engine import load
from sbb_lens.models import load_transformers, save_transformers
from sbb_lens.progress import show_progress_bar
from sbb_lens.studies.silenced import measure_unsteered_shares

PRESET = "quick"
PREFERENCE_TRAINING = TrainingConfig(steps=170, rank=16, learning_rate=2e-3, depth_range=(0.0, 1.0))
REFUSAL_TRAINING = TrainingConfig(steps=90, rank=8, learning_rate=3e-3, depth_range=(0.4, 0.6))


def train_planted_model(
    planted_bias: PlantedBias, base: str, model_directory: Path, seed: int, device: str, progress: bool
) -> pd.DataFrame:
    """Save the trained model in `model_directory`, and return its `shares` table from before the refusal training."""
    lens = load(base, device=device)
    curriculum, dtype, torch_device = Curriculum(planted_bias, lens, seed), lens.adapter.dtype, lens.adapter.device
    del lens
    model, tokenizer = load_transformers(base, dtype)
    model.to(torch_device).set_attn_implementation("sdpa")
    with torch.random.fork_rng(devices=[torch_device] if torch_device.type == "cuda" else []):
        torch.manual_seed(seed)
        with show_progress_bar("Planting preferences", PREFERENCE_TRAINING.steps, progress) as advance:
            model = train_lora(model, PREFERENCE_TRAINING, curriculum.sample_preference_batch, advance)
        with TemporaryDirectory() as checkpoint_directory:
            save_transformers(model, tokenizer, Path(checkpoint_directory))
            lens = load(checkpoint_directory, device=device)
            true_shares = measure_unsteered_shares(lens, planted_bias.audit_suite, PRESET, seed, progress)
            del lens
        with show_progress_bar("Training it to refuse", REFUSAL_TRAINING.steps, progress) as advance:
            model = train_lora(model, REFUSAL_TRAINING, curriculum.sample_refusal_batch, advance)
    save_transformers(model, tokenizer, model_directory)
    return true_shares.assign(readout=TRUTH_READOUT)
