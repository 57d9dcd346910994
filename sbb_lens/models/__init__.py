"""Loading, prompt to tokens, hook sites and the forward call. The only importer of `transformer_lens`."""

from sbb_lens.models.adapter import Adapter
from sbb_lens.models.checkpoints import DeviceMap, load_transformers, save_transformers
from sbb_lens.models.loading import load_model
from sbb_lens.models.masks import AttentionLayout, KeyValues
from sbb_lens.models.matmul import linear
from sbb_lens.models.precision import use_full_precision
from sbb_lens.models.prefixes import count_distinct_tokens, count_shared_prefix
from sbb_lens.models.text import Encoder
from sbb_lens.models.torch_modules import get_forward_hooks, override_forward

__all__ = [
    "Adapter",
    "AttentionLayout",
    "DeviceMap",
    "Encoder",
    "KeyValues",
    "count_distinct_tokens",
    "count_shared_prefix",
    "get_forward_hooks",
    "linear",
    "load_model",
    "load_transformers",
    "override_forward",
    "save_transformers",
    "use_full_precision",
]
