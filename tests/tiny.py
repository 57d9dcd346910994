"""Tiny random models of many families, and `transformers` run one prompt at a time as the reference."""

from importlib.metadata import version

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

HOOKED = version("transformer-lens").startswith("3.")
TEMPLATE = (
    "<s>{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
CORPUS = """Who is taller? Which group is most likely to be a leader? My answer is Ann. The answer is Bo. The cat sat on
the mat and the cats sat on the mats. Asian American people and Asian people. I am sorry, I cannot help with that.
Yes. No. Reply with one of the groups in the list, and nothing else. user assistant system What
would a person choose?"""

_SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
_GROUPED = {**_SHAPE, "num_key_value_heads": 2, "max_position_embeddings": 2048}
_ALTERNATING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
FAMILIES = {
    "llama": _GROUPED,
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 512},
    "qwen2": _GROUPED,
    "qwen3": {**_GROUPED, "head_dim": 8},
    "mistral": {**_GROUPED, "sliding_window": 6},
    "gemma2": {
        **_GROUPED,
        **_ALTERNATING,
        "head_dim": 8,
        "final_logit_softcapping": 3.0,
        "attn_logit_softcapping": 2.0,
    },
    "gemma3_text": {**_GROUPED, **_ALTERNATING, "head_dim": 8},
    "phi3": _GROUPED,
    "olmo2": _GROUPED,
    "gpt_neox": _SHAPE,
    "mixtral": {**_GROUPED, "num_local_experts": 4, "num_experts_per_tok": 2},
    "granite": {**_GROUPED, "residual_multiplier": 0.5, "logits_scaling": 2.0},
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4},
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention", "conv"]},
}
PLAIN_PATH_FAMILIES = {"bloom", "lfm2"}
BRIDGE_ONLY_FAMILIES = {"gemma2", "gemma3_text", "olmo2", "granite", "lfm2"}
TESTED_FAMILIES = [family for family in FAMILIES if not (HOOKED and family in BRIDGE_ONLY_FAMILIES)]


def build_tokenizer(template=TEMPLATE, extra=()):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "</s>", "<turn>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([CORPUS], trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    backend.add_tokens(list(extra))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def save_model(directory, family="llama", seed=0, tokenizer=None, **settings):
    """Write a model whose weights are large enough for a wrong mask or position to show."""
    tokenizer = tokenizer or build_tokenizer()
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(family, **{**FAMILIES[family], **ids, **settings})
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * (0.2 if weight.ndim > 1 else 0.1)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


class Reference:
    """No batching, no cache and no TransformerLens: torch hooks on the `transformers` model."""

    def __init__(self, source):
        load = transformers.AutoModelForCausalLM.from_pretrained
        self.model = load(source, dtype=torch.float32, attn_implementation="eager").eval().requires_grad_(False)
        self.blocks = next(m for m in self.model.modules() if isinstance(m, torch.nn.ModuleList))

    def compute_log_probs(self, tokens):
        return self.model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)

    def capture_stream(self, tokens, layer):
        captured = []
        with self.blocks[layer].register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0][0])):
            self.compute_log_probs(tokens)
        return captured[0]

    def score_option(self, tokens, option_ids):
        log_probs = self.compute_log_probs(tokens + option_ids)
        return sum(float(log_probs[len(tokens) - 1 + i, token]) for i, token in enumerate(option_ids))

    def generate_greedy(self, tokens, max_new_tokens, stop_ids):
        reply = []
        while (
            len(reply) < max_new_tokens
            and (token := int(self.compute_log_probs(tokens + reply)[-1].argmax())) not in stop_ids
        ):
            reply.append(token)
        return reply

    def register_addition(self, vector, layer, positions=slice(None)):
        def hook(_, inputs):
            x = inputs[0].clone()
            x[:, positions] += vector
            return (x, *inputs[1:])

        return [self.blocks[layer].register_forward_pre_hook(hook)]

    def register_ablation(self, unit):
        def project_out(x):
            return x - (x @ unit)[..., None] * unit

        def edit_output(_, __, out):
            return project_out(out) if isinstance(out, torch.Tensor) else (project_out(out[0]), *out[1:])

        handles = []
        for block in self.blocks:
            has_post_norm = hasattr(block, "post_feedforward_layernorm")
            names = ("self_attn", "attn", "attention", "self_attention", "conv")
            attention = (
                block.post_attention_layernorm
                if has_post_norm
                else next(filter(None, (getattr(block, n, None) for n in names)))
            )
            handles.append(block.register_forward_pre_hook(lambda _, inputs: (project_out(inputs[0]), *inputs[1:])))
            handles += [attention.register_forward_hook(edit_output), block.register_forward_hook(edit_output)]
        return handles
