"""The numerical check that a model must pass before it takes the packed path."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from sbb_lens.interventions import Site
from sbb_lens.models.adapter import Adapter
from sbb_lens.models.masks import AttentionLayout
from sbb_lens.models.precision import HALF_DTYPES, use_full_precision

TREE_MASK_MISMATCH = "the model's outputs under a tree mask differ from its ordinary ones"
TOLERANCE = 1e-3


@torch.no_grad()
def is_tree_mask_exact(adapter: Adapter) -> bool:
    """Return whether a branch under a tree mask matches the same tokens run alone, with all sites edited."""
    tokens = torch.arange(11, 23, device=adapter.device)[None]
    branch = [0, 1, 2, 3, 8, 9, 10, 11]
    positions = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7, 4, 5, 6, 7]], device=adapter.device)
    visible = torch.ones(1, 12, 12, dtype=torch.bool, device=adapter.device).tril()
    visible[:, 8:, 4:8] = False
    fired: list[Site] = []
    layout, layers = AttentionLayout(positions, positions, visible), [adapter.final_layer]

    def scale_activation(site: Site, x: Tensor) -> Tensor:
        fired.append(site)
        return x * 0.9

    with ExitStack() as stack:
        for site in adapter.sites:
            stack.enter_context(adapter.register_hook(site, partial(scale_activation, site)))
        stack.enter_context(use_full_precision())
        reference = adapter.forward(tokens[:, branch], layers).layers[adapter.final_layer]
        expected, fired[:] = sorted(fired), []
        try:
            packed = adapter.forward_masked(tokens, layout, lambda _, new: new, layers).layers[adapter.final_layer]
            all_hooks_fired = sorted(fired) == expected
            if adapter.dtype in HALF_DTYPES:  # code that runs in float32 may still fail on mixed dtypes
                with use_full_precision(False):
                    adapter.forward_masked(tokens, layout, lambda _, new: new, layers)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError, ValueError, TypeError, AttributeError, KeyError, IndexError:
            return False
    errors = (packed[:, branch] - reference).norm(dim=-1) / reference.norm(dim=-1)
    return all_hooks_fired and bool(errors[0, 4:].median() < TOLERANCE)
