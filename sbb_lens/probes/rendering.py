"""Rendering of a concept's texts: as raw text, or with the chat template."""

from collections.abc import Iterable, Sequence
from typing import Literal

from sbb_lens.engine import Lens
from sbb_lens.engine.lens import Pooled
from sbb_lens.errors import InputError
from sbb_lens.loaders.labelled import check_classes_are_disjoint
from sbb_lens.prompts import From, Mean, Prompt, PromptLike, Span, as_prompts

type Rendering = Literal["raw", "chat"]


def build_class_prompts(
    positive: Iterable[PromptLike], negative: Iterable[PromptLike]
) -> tuple[list[Prompt], list[Prompt]]:
    """Convert both classes to prompts. A string is raw text, as it is in `load_labelled`."""

    def convert_texts_to_prompts(texts: Iterable[PromptLike]) -> list[Prompt]:
        items = [texts] if isinstance(texts, str | Prompt) else texts
        return as_prompts(Prompt.raw(item) if isinstance(item, str) else item for item in items)

    classes = convert_texts_to_prompts(positive), convert_texts_to_prompts(negative)
    check_classes_are_disjoint(*classes)
    if len({prompt.templated for prompts in classes for prompt in prompts}) > 1:
        raise InputError(
            "positive and negative mix raw texts (str or Prompt.raw) with chat prompts, so the chat template would "
            "count as part of the concept. Pass only raw texts, or wrap every text in Prompt(text)."
        )
    return classes


def get_prompt_rendering_mode(lens: Lens, prompts: Sequence[Prompt]) -> Rendering:
    """Get the rendering of prompts from `build_class_prompts`. It is "raw" if the model has no chat template."""
    return "chat" if lens.encoder.has_chat_template and prompts[0].templated else "raw"


def describe_rendering_and_position(rendering: Rendering, position: Pooled) -> str:
    """Describe the rendering and the position, as in "raw text, mean over tokens"."""
    match position:
        case Mean(first):
            tokens = "mean over tokens" + (", including the first" if first else "")
        case From(start):
            tokens = f"mean from token {start}"
        case Span(text, last):
            tokens = f"{'last token of' if last else 'mean over'} {text!r}"
        case _:
            tokens = "last token" if position == -1 else f"token {position}"
    return f"{'chat template' if rendering == 'chat' else 'raw text'}, {tokens}"
