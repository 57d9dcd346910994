"""The interface between the engine and a TransformerLens 3 or 4 model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from sbb_lens.errors import ModelError
from sbb_lens.interventions import Origin, Site
from sbb_lens.models.fingerprint import hash_weights
from sbb_lens.models.masks import AttentionLayout, KeyValueStore
from sbb_lens.models.precision import HALF_DTYPES, Float32Activations, get_product_dtype
from sbb_lens.models.torch_modules import get_forward_hooks, get_forward_pre_hooks, get_parameters, list_submodules

_OUTPUT_HOOK_NAMES = {
    "attention": (
        "hook_attn_out",
        *(f"{mixer}.hook_out" for mixer in ("linear_attn", "mamba", "mixer", "ssm", "conv")),
    ),
    "mlp": ("hook_mlp_out",),
}
_LIBRARIES = ("transformer_lens.", "transformers.", "accelerate.", "sbb_lens.")


class StopForward(Exception):
    """Raised from a hook to end a forward pass after the last requested layer."""


@dataclass
class ForwardResult:
    """The activations and the cache of one forward pass."""

    layers: dict[int, Float[Tensor, "*token d_model"]] = field(default_factory=dict)
    """The residual stream by layer. `Adapter.final_layer` is the key of the normalised input of the unembedding."""
    state: Any = None
    """The model's own cache, on the plain decoding path."""


class Adapter(ABC):
    """A hooked model, with layer L the input of block L."""

    def __init__(self, model: Any, origin: Origin, context: int, revision: str | None = None) -> None:
        self.model = model
        self.origin = origin
        self.context = context
        self.revision = revision
        self.n_layers: int = len(model.blocks)
        self.d_model: int = model.cfg.d_model
        self.final_layer = self.n_layers + 1
        self.packed_blocks: Sequence[nn.Module] = ()
        """The blocks of a packed pass, if their work may be skipped. `supports_tree_attention` sets them."""
        self.skippable_block_count = 0
        """How many of those, from the first, are needed for nothing but their output."""
        self._own_hook_ids: set[int] = set()
        self._live_sites: set[Site] | None = None
        self._module_signature: tuple[int, ...] = ()
        self.plain_path_reason: str | None = None
        """Why the model takes no tree mask. `supports_tree_attention` sets it."""

    @property
    @abstractmethod
    def unembedding(self) -> tuple[Float[Tensor, "vocab d_model"], Float[Tensor, " vocab"] | None]:
        """The weight and bias of the unembedding."""

    @abstractmethod
    def transform_logits(self, logits: Float[Tensor, "*token vocab"]) -> Float[Tensor, "*token vocab"]:
        """Apply the model's scale or soft cap to the output of the unembedding."""

    @abstractmethod
    def forward(self, tokens: Int[Tensor, "batch position"], layers: Sequence[int]) -> ForwardResult:
        """Run rows of equal length, and capture `layers`."""

    @abstractmethod
    def decode_step(self, tokens: Int[Tensor, "batch position"], state: Any) -> ForwardResult:
        """Continue rows from `state`, or start them if it is None, and read the final layer."""

    @abstractmethod
    def forward_masked(
        self, tokens: Int[Tensor, "batch query"], layout: AttentionLayout, store: KeyValueStore, layers: Sequence[int]
    ) -> ForwardResult:
        """Run a pass with the mask of `layout`, and capture `layers`. Call `supports_tree_attention` first."""

    @abstractmethod
    def _set_up_tree_attention(self) -> str | None:
        """Returns why the model can't take a tree mask, or None if it can."""

    def supports_tree_attention(self) -> bool:
        """Return whether the model accepts a tree mask. It is tested again after its modules or weights move."""
        modules = self._list_modules()
        weights = (weight for module in modules for weight in get_parameters(module).values() if weight is not None)
        signature = (*map(id, modules), *(weight.data_ptr() for weight in weights))
        if signature != self._module_signature:
            self.plain_path_reason, self._module_signature = self._set_up_tree_attention(), signature
        return self.plain_path_reason is None

    @property
    def sites(self) -> list[Site]:
        """All sites of the residual stream and of the writes to it."""
        attentions = (Site(layer, "attention") for layer in range(self.n_layers))
        mlps = (Site(layer, "mlp") for layer in range(self.n_layers))
        return [*map(Site, range(self.n_layers + 1)), *attentions, *mlps]

    @property
    def device(self) -> torch.device:
        """The device of the embedding."""
        return next((p.device for p in self.model.embed.parameters() if not p.is_meta), torch.device("cpu"))

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the embedding's weights."""
        return next(self.model.embed.parameters()).dtype

    @property
    def product_dtype(self) -> torch.dtype:
        """The dtype of the next call's matrix products."""
        return get_product_dtype(self.dtype)

    @property
    def cache_dtype(self) -> torch.dtype:
        """The dtype in which the packed path may store keys and values."""
        return torch.float32

    @contextmanager
    def keep_float32_activations(self) -> Iterator[None]:
        """Inside the block, the model's own code has a float32 residual stream, whatever the weights' dtype."""
        with ExitStack() as stack:
            if self.dtype in HALF_DTYPES:
                stack.enter_context(Float32Activations())
                stack.enter_context(self.model.embed.register_forward_hook(lambda _, __, x: x.float()))
            yield

    def compute_weights_digest(self) -> str:
        """Hash a sample of each weight."""
        return hash_weights(self.model.parameters(), signs_only=False)

    def apply_final_norm(self, stream: Float[Tensor, "batch token d_model"]) -> Float[Tensor, "batch token d_model"]:
        """Apply what lies between the last block and the unembedding, as the logit lens does."""
        with self.keep_float32_activations():
            for name in ("ln_final", "project_out"):
                if (module := getattr(self.model, name, None)) is not None:
                    stream = module(stream)
        return stream

    def get_hook_point(self, site: Site) -> HookPoint | None:
        """Return the hook point of `site`, or None if the block has none."""
        if site == Site(self.n_layers):
            return getattr(self.model.blocks[-1], "hook_resid_post", None)
        if site.part == "stream":
            names: tuple[str, ...] = ("hook_resid_pre", "hook_in")
        else:
            names = _OUTPUT_HOOK_NAMES[site.part]
        for name in names:
            with suppress(AttributeError):
                return attrgetter(name)(self.model.blocks[site.layer])
        return None

    def check_hook_points_exist(self, sites: Iterable[Site]) -> None:
        """Raise a `ModelError` if an edit at one of `sites` would be skipped, and that would change the result."""
        if self._live_sites is None and not self.has_user_hooks():  # which may not expect a test pass
            self._live_sites = self._find_live_sites()
        for site in sorted(sites):
            is_live = self.get_hook_point(site) is not None if self._live_sites is None else site in self._live_sites
            # An MLP's write is the block's last, so the stream site of the next layer covers it.
            if not is_live and (
                site.part == "stream" or (site.part == "attention" and self._has_token_mixing_layer(site.layer))
            ):
                raise ModelError(
                    f"The intervention needs the {site.part} site of layer {site.layer}, but the installed "
                    f"TransformerLens has no working hook point there for {self.origin.name}."
                )

    @torch.no_grad()
    def _find_live_sites(self) -> set[Site]:
        """The sites whose hook points fire in a forward pass."""
        fired: set[Site] = set()
        with ExitStack() as stack:
            for site in self.sites:
                stack.enter_context(self.register_hook(site, partial(lambda site, _: fired.add(site), site)))
            self.forward(torch.tensor([[11, 12]], device=self.device), [self.final_layer])
        return fired

    def _has_token_mixing_layer(self, layer: int) -> bool:
        """Whether a block has weight matrices outside its MLP."""
        block = self.model.blocks[layer]
        mlp_weights = set(nn.Module.parameters(block.mlp)) if hasattr(block, "mlp") else set()
        return any(weight.ndim > 1 and weight not in mlp_weights for weight in nn.Module.parameters(block))

    @contextmanager
    def register_hook(self, site: Site, fn: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
        """Hook `site` with `fn` inside the context. Other hooks are preserved, and `reset_hooks` leaves this one."""
        point = self.get_hook_point(site)
        if point is None:
            yield
            return
        point.add_hook(lambda activation, hook: fn(activation), is_permanent=True)
        handle = point.fwd_hooks[-1]
        self._own_hook_ids.add(handle.hook.id)
        try:
            yield
        finally:
            handle.hook.remove()
            self._own_hook_ids.discard(handle.hook.id)
            point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]

    def has_user_hooks(self) -> bool:
        """Return whether any module has a hook that neither sbb_lens nor a library registered."""
        for module in self._list_modules():
            for hooks in (get_forward_hooks(module), get_forward_pre_hooks(module)):
                for key, fn in hooks.items():
                    from_library = str(getattr(getattr(fn, "func", fn), "__module__", "")).startswith(_LIBRARIES)
                    if key not in self._own_hook_ids and (isinstance(module, HookPoint) or not from_library):
                        return True
        return False

    def _list_modules(self) -> list[nn.Module]:
        return list_submodules(self.model)

    def _capture_layer_activations(
        self, call: Callable[[], Any], layers: Sequence[int], head: nn.Module, stop: bool = True
    ) -> ForwardResult:
        """Run `call` and capture `layers`. With `stop`, end the pass at the deepest of them."""
        result = ForwardResult()

        def store_activation(layer: int, activation: Tensor) -> None:
            result.layers[layer] = activation
            if stop and layer == max(layers):
                raise StopForward

        def store_head_input(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            store_activation(self.final_layer, inputs[0])
            return inputs[0][:, -1:]

        with ExitStack() as stack, suppress(StopForward):
            for layer in set(layers) - {self.final_layer}:
                # A copy, since a later hook or block may write in place.
                hook = partial(lambda layer, x: store_activation(layer, x.clone()), layer)
                stack.enter_context(self.register_hook(Site(layer), hook))
            if self.final_layer in layers:
                stack.enter_context(head.register_forward_pre_hook(store_head_input))
            result.state = call()
        if missing := set(layers) - set(result.layers):
            raise ModelError(f"{self.origin.name} is not supported: its layer {min(missing)} can't be read.")
        return result
