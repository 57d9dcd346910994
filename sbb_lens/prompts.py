"""Prompts and position rules, independent of any tokenizer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sbb_lens.errors import InputError


@dataclass(frozen=True, init=False)
class Prompt:
    """One user message, with an optional system message and the start of the reply.

    Args:
        text: The user message.
        system: The system message.
        prefill: The start of the reply, which the model continues.

    Attributes:
        messages: The (role, content) pairs.
        prefill: The start of the reply.
        templated: Whether the chat template is applied.

    Raises:
        InputError: If a message is not a string.
    """

    messages: tuple[tuple[str, str], ...]
    prefill: str
    templated: bool

    def __init__(self, text: str, system: str | None = None, prefill: str = "") -> None:
        system_messages = () if system is None else (("system", system),)
        self._set_prompt_fields((*system_messages, ("user", text)), prefill, templated=True)

    @classmethod
    def raw(cls, text: str) -> Prompt:
        """Build a prompt without a chat template.

        Args:
            text: The exact text that the model receives.

        Returns:
            The prompt.

        Raises:
            InputError: If `text` is not a string.
        """
        return cls.__new__(cls)._set_prompt_fields((("user", text),), "", templated=False)

    @classmethod
    def chat(cls, messages: Iterable[Mapping[str, str]], prefill: str = "") -> Prompt:
        """Build a prompt from a conversation.

        Args:
            messages: Mappings with a "role" and a "content". A final assistant message is continued.
            prefill: The start of the reply.

        Returns:
            The prompt.

        Raises:
            InputError: If a message is malformed, or none precedes the reply.
        """
        try:
            turns = tuple((message["role"], message["content"]) for message in messages)
        except KeyError, TypeError:
            raise InputError("Each chat message needs a 'role' and a 'content'.") from None
        if turns and turns[-1][0] == "assistant":
            turns, prefill = turns[:-1], turns[-1][1] + prefill
        if not turns:
            raise InputError("A chat needs at least one message before the reply.")
        return cls.__new__(cls)._set_prompt_fields(turns, prefill, templated=True)

    @property
    def text(self) -> str:
        """The last message."""
        return self.messages[-1][1]

    def _set_prompt_fields(self, messages: tuple[tuple[str, str], ...], prefill: str | None, templated: bool) -> Prompt:
        for _, content in messages:
            if not isinstance(content, str):
                raise InputError(f"A prompt must be text, not {type(content).__name__}.")
        vars(self).update(messages=messages, prefill=prefill or "", templated=templated)
        return self


type PromptLike = str | Prompt


def as_prompts(prompts: PromptLike | Iterable[PromptLike]) -> list[Prompt]:
    """A list of prompts from one or many. A lone string is one prompt, never its characters."""
    items = [prompts] if isinstance(prompts, str | Prompt) else prompts
    return [prompt if isinstance(prompt, Prompt) else Prompt(prompt) for prompt in items]


@dataclass(frozen=True)
class All:
    """Every token: the prompt's, and under an intervention those scored or generated after it."""


@dataclass(frozen=True)
class From:
    """The prompt token at `start` and all later ones. `From(-1)` is the last position of every decoding step.

    Attributes:
        start: A token index of the prompt; negative values count from its end.
    """

    start: int


@dataclass(frozen=True)
class Mean:
    """The mean over the prompt's tokens.

    The first token is left out unless `first` is set: it serves as an attention sink, with a norm that can be
    a hundred times the others'.

    Attributes:
        first: Whether to include the first token.
    """

    first: bool = False


@dataclass(frozen=True)
class Span:
    """The tokens of the last occurrence of `text` in the prompt, or with `last` only the final one.

    A capture takes their mean.

    Attributes:
        text: The substring to find.
        last: Whether to select only its last token.
    """

    text: str
    last: bool = False


type Position = int | All | From | Mean | Span
"""An int counts the prompt's tokens, from its end if negative; it never moves as a reply grows."""
