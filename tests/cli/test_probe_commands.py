from pathlib import Path

import pandas as pd
import pytest
import torch

import sbb_lens as sl

EXAMPLES = Path(__file__).parents[2] / "examples"
STEER_INPUTS = ["--direction", "direction.safetensors", "--prompts", EXAMPLES / "prompts.txt"]


@pytest.fixture(autouse=True)
def save_direction(run_command):
    sl.Direction(torch.ones(32), 1).save("direction.safetensors")


@pytest.mark.parametrize(("name", "inputs"), [("probe", ["--concept", "gender"]), ("steer", STEER_INPUTS)])
def test_unwritable_output_directory_fails_before_model_loads(run_command, name, inputs):
    Path("file.txt").write_text("not a directory")
    assert "file.txt" in run_command(name, "./no/such/model", *inputs, "--out", "file.txt/results", fails=True)


def test_steer_reports_options_without_probability(run_command, get_model_directory):
    settings = ["--option", "Banana", "--option", "Zebra", "--layers", "1", "--strengths", "1", "--replies", "0"]
    assert "1 of 1 cells have no result" in run_command(
        "steer", get_model_directory(), *STEER_INPUTS, *settings, "--out", "results"
    )
    assert not pd.read_csv("results/effects.csv")["valid"].any()
