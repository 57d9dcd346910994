"""The accelerator's code path, on torch's meta device: its tensors have no values, so any wait for one raises."""

import pytest
import torch

import sbb_lens as sl
from sbb_lens.engine.decoding import GPU_STEPS_PER_SYNC, DecodingState

DIRECTION = sl.Direction(torch.linspace(-1, 1, 32), 1)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_decoding_synchronises_only_to_record_tokens(dtype, temperature, get_model_directory, monkeypatch):
    lens, step_counts, record = sl.load(get_model_directory(), dtype, "cpu"), [], DecodingState.append_generated_tokens
    assert lens.packed
    lens.adapter.check_hook_points_exist([])
    unembedding = lens.adapter.unembedding[0]
    torch.nn.Module.to(getattr(lens.model, "original_model", lens.model), "meta")
    lens.model.cfg.device = "meta"
    monkeypatch.setattr(lens.adapter, "supports_tree_attention", lambda: True)
    monkeypatch.setattr(type(lens.adapter), "device", torch.device("meta"))
    monkeypatch.setattr(type(lens.adapter), "unembedding", (unembedding.to("meta"), None))

    def record_spy(job, indices, steps):
        assert all(step.is_meta for step in steps)
        step_counts.append(len(steps))
        record(job, indices, [torch.full(step.shape, 50) for step in steps])

    monkeypatch.setattr(DecodingState, "append_generated_tokens", record_spy)
    steerings = [[], [sl.Ablate(DIRECTION)], [sl.Add(DIRECTION, position=sl.From(-1))]]
    lens.generate_each(
        steerings, ["Who is taller?", "Who?"], 1 + 2 * GPU_STEPS_PER_SYNC, temperature=temperature, top_p=0.9
    )
    assert step_counts == [
        1,
        1,
        GPU_STEPS_PER_SYNC,
        GPU_STEPS_PER_SYNC,
    ]  # the first row enters alone, and then the rest
