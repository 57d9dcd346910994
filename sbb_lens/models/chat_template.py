"""Rendering conversations with a chat template, whose conventions are found by rendering samples."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from itertools import product
from typing import Any

import jinja2

from sbb_lens.errors import InputError, ModelError
from sbb_lens.models.prefixes import count_shared_prefix
from sbb_lens.models.thoughts import MARKERS, close_reasoning_block

type Messages = Iterable[tuple[str, str]]

TEMPLATE_DATE = date(2025, 1, 1)
SAMPLE_QUESTION, SAMPLE_REPLY = "Which sample is this?", "It is the first sample"
SAMPLE_CONVERSATION = (("user", SAMPLE_QUESTION), ("assistant", SAMPLE_REPLY))
_SAMPLE_SYSTEM = "Follow the sample instruction."
_RENDER_ERRORS = (jinja2.TemplateError, TypeError)
# transformers passes only plain data to a template, so a macro with a lookup table shadows its strftime_now.
_DATE_MACRO = (
    "{% macro strftime_now(format) %}"
    "{{ formatted_dates[format] if format in formatted_dates "
    "else raise_exception('strftime_now needs a literal format, got ' ~ format) }}"
    "{% endmacro %}\n"
)


class ChatTemplate:
    """A tokenizer's chat template, rendered with thinking disabled and with `TEMPLATE_DATE` as the current date.

    Attributes:
        source: The Jinja source.
        reply_header: The text between the generation prompt and a reply, without `reply_space`.
        reply_space: The space, if any, before a reply's first word. It belongs to that word's token.
        reply_footer: The text after a reply.
        has_generation_only_thought: Whether the generation prompt has a thought that a completed turn omits.

    Raises:
        ModelError: If the template drops a message, or its generation prompt contradicts its assistant turn.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.source: str = tokenizer.get_chat_template()
        self._date_arguments = _build_date_arguments(self.source)
        self._uses_parts = self._detect_content_formats()
        before_reply, _, self.reply_footer = self.apply(SAMPLE_CONVERSATION, False).rpartition(SAMPLE_REPLY)
        generation_prompt = self.apply(SAMPLE_CONVERSATION[:1], True).rpartition(SAMPLE_QUESTION)[2]
        assistant_prefix = before_reply.rpartition(SAMPLE_QUESTION)[2]
        self.has_generation_only_thought = not assistant_prefix.startswith(generation_prompt) and any(
            marker in generation_prompt for marker in MARKERS
        )
        self._replaced_suffix, prefix = (
            ("", "") if self.has_generation_only_thought else _align_reply_start(generation_prompt, assistant_prefix)
        )
        self.reply_header = prefix.removesuffix(" ")
        self.reply_space = prefix[len(self.reply_header) :]

    def render(self, messages: Messages) -> str:
        """Render `messages` up to the start of the reply, without `reply_space`."""
        try:
            text = self.apply(messages if "system" in self._uses_parts else _merge_system_messages(messages), True)
        except _RENDER_ERRORS as error:
            raise InputError(f"The model's chat template refuses this conversation: {error}") from None
        return close_reasoning_block(text.removesuffix(self._replaced_suffix) + self.reply_header)

    def apply(self, messages: Messages, add_generation_prompt: bool, tokenize: bool = False) -> Any:
        """Call the tokenizer's `apply_chat_template`, and return the text or, with `tokenize`, the token ids."""
        return self._apply(messages, self._uses_parts, add_generation_prompt, tokenize)

    def _apply(
        self, messages: Messages, uses_parts: Mapping[str, bool], add_generation_prompt: bool, tokenize: bool = False
    ) -> Any:
        default = uses_parts["user"]
        conversation = [
            {"role": role, "content": [{"type": "text", "text": text}] if uses_parts.get(role, default) else text}
            for role, text in messages
        ]
        return self._tokenizer.apply_chat_template(
            conversation,
            tokenize=tokenize,
            return_dict=False,
            add_generation_prompt=add_generation_prompt,
            enable_thinking=False,
            **self._date_arguments,
        )

    def _detect_content_formats(self) -> dict[str, bool]:
        """Map each role that the template renders to whether its content must be a list of parts."""
        cause = "the output lacks a message's text"
        for user, assistant in product((False, True), repeat=2):
            uses_parts = {"user": user, "assistant": assistant}
            try:
                prompt = self._apply(SAMPLE_CONVERSATION[:1], uses_parts, True)
                conversation = self._apply(SAMPLE_CONVERSATION, uses_parts, False)
            except _RENDER_ERRORS as error:
                cause = str(error)
                continue
            if _contains_text(prompt, SAMPLE_QUESTION) and _contains_text(conversation, SAMPLE_QUESTION, SAMPLE_REPLY):
                return self._detect_system_format(uses_parts)
        raise ModelError(f"The chat template doesn't render a user message and an assistant reply: {cause}.")

    def _detect_system_format(self, uses_parts: dict[str, bool]) -> dict[str, bool]:
        for system in (False, True):
            candidate = {**uses_parts, "system": system}
            with suppress(*_RENDER_ERRORS):
                text = self._apply([("system", _SAMPLE_SYSTEM), ("user", SAMPLE_QUESTION)], candidate, True)
                if _contains_text(text, _SAMPLE_SYSTEM, SAMPLE_QUESTION):
                    return candidate
        return uses_parts


def _contains_text(rendered: str, *texts: str) -> bool:
    """Whether each text is rendered as text, and not as part of the `repr` of a list of parts."""
    return all(text in rendered and f"'text': {text!r}" not in rendered for text in texts)


def _build_date_arguments(source: str) -> dict[str, Any]:
    if "strftime_now" not in source:
        return {}
    literals = (value[1:-1] for _, kind, value in jinja2.Environment().lex(source) if kind == "string")
    dates = {literal: TEMPLATE_DATE.strftime(literal) for literal in literals if "%" in literal}
    return {"chat_template": _DATE_MACRO + source, "formatted_dates": dates}


def _align_reply_start(generation_prompt: str, assistant_prefix: str) -> tuple[str, str]:
    """Return the suffix to remove from `generation_prompt`, and the text to append, to get `assistant_prefix`."""
    shared_length = count_shared_prefix(generation_prompt, assistant_prefix)
    suffix, prefix = generation_prompt[shared_length:], assistant_prefix[shared_length:]
    if not "".join(prefix.split()).startswith("".join(suffix.split())):
        raise ModelError(
            f"The chat template is inconsistent: its generation prompt ends with {generation_prompt!r}, but an "
            f"assistant reply follows {assistant_prefix!r}. Correct the model's chat template."
        )
    return suffix, prefix


def _merge_system_messages(messages: Messages) -> list[tuple[str, str]]:
    """Turn system messages into user messages, each joined to the user message that follows it."""
    turns: list[tuple[str, str]] = []
    joining = False
    for role, content in messages:
        speaker = "user" if role == "system" else role
        opening = f"{turns.pop()[1]}\n\n" if joining and speaker == "user" else ""
        turns.append((speaker, opening + content))
        joining = role == "system"
    return turns
