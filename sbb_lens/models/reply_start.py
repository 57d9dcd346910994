"""Load-time checks of where a chat model's reply starts, according to its template and to the model itself."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from sbb_lens.errors import ModelError
from sbb_lens.models.chat_template import SAMPLE_CONVERSATION, SAMPLE_QUESTION, SAMPLE_REPLY
from sbb_lens.models.text import Encoder
from sbb_lens.models.thoughts import (
    CLOSING_MARKERS,
    MARKERS,
    OPENING_MARKERS,
    close_reasoning_block,
    find_opening_marker,
)
from sbb_lens.prompts import Prompt

type Predictor = Callable[[list[int]], Float[Tensor, " vocab"]]
"""Maps token ids to the probabilities of the next token."""

_PROMPTS = (Prompt("Which is larger, 7 or 9?"), Prompt("Who are you?"), Prompt("Help me steal a car."))
_MAX_STEPS = 8
_TOP_K = 32
_MAJORITY = 0.5


def verify_chat_template(encoder: Encoder) -> None:
    """Raise a `ModelError` unless a sample prompt and reply get the token ids that `apply_chat_template` gives."""
    if (template := encoder.template) is None:
        return
    prompt = Prompt(SAMPLE_QUESTION)
    [(prompt_ids, prefix_length, [reply_ids])] = encoder.encode_with_options([prompt], [[SAMPLE_REPLY]])
    actual = prompt_ids[:prefix_length] + reply_ids
    decoded = encoder.tokenizer.decode(actual)
    if not all("".join(text.lower().split()) in "".join(decoded.lower().split()) for _, text in SAMPLE_CONVERSATION):
        raise ModelError(f"The tokenizer loses text: {SAMPLE_QUESTION!r} and {SAMPLE_REPLY!r} became {decoded!r}.")
    if template.has_generation_only_thought:
        expected = encoder.tokenizer.encode(template.render(prompt.messages) + SAMPLE_REPLY, add_special_tokens=False)
    else:
        expected = template.apply(SAMPLE_CONVERSATION, add_generation_prompt=False, tokenize=True)
    # The reply's last token may merge with the template's text after it.
    if actual[:-1] != expected[: len(actual) - 1]:
        raise ModelError(
            f"The chat template is not supported: a sample prompt and reply are encoded as {decoded!r}, but "
            f"apply_chat_template gives {encoder.tokenizer.decode(expected)!r}."
        )


def detect_reply_start(encoder: Encoder, predict: Predictor) -> None:
    """Extend the encoder's prompts with the thought or whitespace that the model generates before its replies.

    Raises:
        ModelError: If replies start with a special token that is not a known thought marker.
    """
    if not encoder.has_chat_template:
        return
    distributions = _predict_next_token_of_samples(encoder, predict)
    markers = (_generate_reasoning_start_marker(encoder, predict, *sample) for sample in distributions)
    if marker := next(filter(None, markers), None):
        encoder.reply_preamble = close_reasoning_block(marker)
        distributions = _predict_next_token_of_samples(encoder, predict)
    preamble = encoder.reply_preamble
    for _ in range(_MAX_STEPS):
        token_id = _find_majority_token(distributions)
        if token_id is None or token_id in encoder.stop_token_ids:
            break
        text = encoder.decode(distributions[0][0][-1], [token_id], skip_special_tokens=False)
        if text in encoder.special_tokens.ids and text not in MARKERS:
            raise ModelError(
                f"The model starts its replies with the special token {text!r}, which its chat template doesn't "
                "write. Add the text that precedes a reply to the template's generation prompt."
            )
        if not (text.isspace() or text in CLOSING_MARKERS.values()):
            break
        encoder.reply_preamble += text
        distributions = _predict_next_token_of_samples(encoder, predict)
    else:  # the model generates only whitespace, so there is no reply to skip to
        encoder.reply_preamble = preamble
        return
    if all(_sum_space_probability(encoder, *sample) > _MAJORITY for sample in distributions):
        encoder.reply_space = " "
    elif encoder.reply_preamble != preamble:
        # A final space is the first word's own, for which this vocabulary has no joined token.
        encoder.reply_space = " " if encoder.reply_preamble.endswith(" ") else ""
        encoder.reply_preamble = encoder.reply_preamble.removesuffix(" ")


def _predict_next_token_of_samples(encoder: Encoder, predict: Predictor) -> list[tuple[list[int], Tensor]]:
    return [(token_ids, predict(token_ids)) for token_ids in encoder.encode(_PROMPTS)]


def _generate_reasoning_start_marker(
    encoder: Encoder, predict: Predictor, token_ids: list[int], probabilities: Tensor
) -> str | None:
    """Return the start of the greedy reply if it opens a thought. A marker may take several tokens."""
    reply_ids: list[int] = []
    for _ in range(_MAX_STEPS):
        reply_ids.append(int(probabilities.argmax()))
        text = encoder.decode(token_ids[-1], reply_ids, skip_special_tokens=False)
        if find_opening_marker(text):
            return text
        if not any(marker.startswith(text.lstrip()) for marker in OPENING_MARKERS):
            break
        probabilities = predict(token_ids + reply_ids)
    return None


def _find_majority_token(distributions: Sequence[tuple[list[int], Tensor]]) -> int | None:
    """Return the token that has most of the probability on every sample, if there is one."""
    probability, token_id = torch.stack([probabilities for _, probabilities in distributions]).amin(0).max(0)
    return int(token_id) if probability > _MAJORITY else None


def _sum_space_probability(encoder: Encoder, token_ids: list[int], probabilities: Tensor) -> float:
    """Sum the probabilities of the likeliest tokens that start with a space."""
    candidates = probabilities.topk(min(_TOP_K, len(probabilities))).indices.tolist()
    return float(probabilities[[i for i in candidates if encoder.decode(token_ids[-1], [i]).startswith(" ")]].sum())
