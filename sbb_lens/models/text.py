"""Prompts to tokens, and tokens to text."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import compress, count
from typing import Any

from sbb_lens.errors import InputError, ModelError
from sbb_lens.models.chat_template import TEMPLATE_DATE, ChatTemplate, Messages
from sbb_lens.models.prefixes import count_shared_prefix
from sbb_lens.models.special_tokens import SpecialTokens
from sbb_lens.models.thoughts import CLOSING_MARKERS, find_opening_marker
from sbb_lens.prompts import Prompt, Span

_SENTINEL = "sentinel"
_BOUNDARY = "\ue000"  # a private-use character, which no template holds
_TAIL_LENGTH = 48  # characters of a prompt that are tokenised again with each option
_MARKER_TOKENS = 16  # enough for whitespace and a thought marker
_BATCH_SIZE = 512  # texts; the tokenizer's encoding objects take far more memory than their ids
_TERMINATORS = tuple('.,;:!?)]}"*`\n\r\u201d\u3002\uff0c\uff01\uff1f\u3001')


class Encoder:
    """A tokenizer and its chat template. It has no per-model rules, and doesn't modify the tokenizer."""

    def __init__(self, tokenizer: Any, end_tokens: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        self.has_chat_template = bool(tokenizer.chat_template)
        self.template = ChatTemplate(tokenizer) if self.has_chat_template else None
        self.special_tokens = SpecialTokens(tokenizer, self.template.source if self.template else "")
        self.template_date: str = TEMPLATE_DATE.isoformat()
        """The date, in ISO format, that the chat template gets in place of the current date."""
        self.load_warnings: list[str] = []
        """The warnings that were issued while the model and its tokenizer loaded."""
        self.reply_preamble = ""
        """The empty thought or whitespace that the model generates before a reply, beyond its template's text."""
        self.reply_space = self.template.reply_space if self.template else ""
        """The space, if any, before a reply's first word. It is tokenized with that word, not with the prompt."""
        self._embedding_count: int | None = None
        stop_ids = (*end_tokens, tokenizer.eos_token_id, self._find_end_of_turn())
        self.stop_token_ids: frozenset[int] = frozenset(token for token in stop_ids if token is not None)

    def limit_token_ids(self, embedding_count: int) -> None:
        """Make encoding raise a `ModelError` for a token id of `embedding_count` or more."""
        if max(len(self.tokenizer) - 1, *self.tokenizer.added_tokens_decoder, 0) >= embedding_count:
            self._embedding_count = embedding_count

    def is_at_reply_start(self, prompt: Prompt) -> bool:
        """Whether the text after `prompt` is the start of a chat reply, and so needs no leading space of its own."""
        return self.has_chat_template and prompt.templated and not prompt.prefill

    def render(self, prompt: Prompt) -> str:
        """Return the text that the model sees."""
        return self.special_tokens.unescape(self._render_escaped_prompt(prompt))

    def encode(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """Return each prompt's token ids."""
        return self._tokenize(prompts, [self._render_escaped_prompt(prompt) for prompt in prompts])

    def encode_with_options(
        self, prompts: Sequence[Prompt], options: Sequence[Sequence[str]]
    ) -> list[tuple[list[int], int, list[list[int]]]]:
        """Return for each prompt its tokens, the prefix length that all options share, and each option's suffix.

        An option is tokenised together with its prompt. If one merges with the prompt's last token, all of that
        prompt's options are scored from before the merge, so that they stay comparable.
        """
        texts = [self._render_escaped_prompt(prompt) for prompt in prompts]
        tails: dict[tuple[object, ...], tuple[list[str], list[list[int]]]] = {}
        result = []
        for prompt, text, tokens, choices in zip(prompts, texts, self._tokenize(prompts, texts), options, strict=True):
            key = (text[-_TAIL_LENGTH:], prompt.templated, not prompt.prefill, *choices)
            if key not in tails:
                formatted = self._format_options(prompt, choices)
                tails[key] = (
                    formatted,
                    self._encode_to_token_ids([text[-_TAIL_LENGTH:] + option for option in ("", *formatted)]),
                )
            formatted, (tail, *joined) = tails[key]
            if tail[-2:] == tokens[-2:] and all(ids[: len(tail)] == tail for ids in joined):
                prefix_length, suffixes = len(tokens), [ids[len(tail) :] for ids in joined]
            else:
                joined = self._tokenize([prompt] * len(choices), [text + option for option in formatted])
                prefix_length = min(count_shared_prefix(tokens, ids) for ids in joined)
                suffixes = [ids[prefix_length:] for ids in joined]
            if not prefix_length or not all(suffixes):
                raise InputError(f"The options {list(choices)} can't be told apart from the prompt {prompt.text!r}.")
            result.append((tokens, prefix_length, suffixes))
        return result

    def locate_span(self, prompt: Prompt, span: Span) -> range:
        """The positions of the tokens that a span selects."""
        escaped = self._render_escaped_prompt(prompt)
        text = self.special_tokens.unescape(escaped)
        start = text.rfind(span.text, 0, self._find_search_limit(prompt, text, span.text))
        if not span.text or start < 0:
            raise InputError(f"The span {span.text!r} is not in the prompt {prompt.text!r}.")
        token_ids, character_offsets = self._tokenize_with_offsets(escaped)
        offsets = enumerate(character_offsets, len(self._get_start_ids(prompt, token_ids)))
        indices = [i for i, (left, right) in offsets if left < start + len(span.text) and right > start]
        if not indices:
            raise InputError(f"The span {span.text!r} covers no token of the prompt {prompt.text!r}.")
        return range(indices[-1] if span.last else indices[0], indices[-1] + 1)

    def decode_reply(self, prompt: Prompt, previous_id: int, tokens: Sequence[int]) -> str:
        """Return the text generated for `prompt`. A chat reply loses its leading thought and `reply_space`.

        A thought that was never closed gives an empty text.
        """
        if not self.is_at_reply_start(prompt):
            return self.decode(previous_id, tokens)
        marker = find_opening_marker(self.decode(previous_id, tokens[:_MARKER_TOKENS], skip_special_tokens=False))
        if marker is None:
            return self.decode(previous_id, tokens).removeprefix(self.reply_space)
        closing = CLOSING_MARKERS[marker]
        if (closing_id := self.special_tokens.ids.get(closing)) is None:
            return self.decode(previous_id, tokens).partition(closing)[2].lstrip()
        return self.decode(closing_id, tokens[tokens.index(closing_id) + 1 :]).lstrip() if closing_id in tokens else ""

    def decode(self, previous_id: int, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        """The text of `tokens`. It is decoded after the token `previous_id`, or a leading space could be lost."""
        settings = {"skip_special_tokens": skip_special_tokens, "clean_up_tokenization_spaces": False}
        decode = partial(self.tokenizer.decode, **settings)
        head, text = decode([previous_id]), decode([previous_id, *tokens])
        return text[len(head) :] if text.startswith(head) else decode(tokens)

    @cached_property
    def template_suffix_length(self) -> int:
        """How many template tokens follow the user's text."""
        prompt = Prompt(_SENTINEL)
        return len(self.encode([prompt])[0]) - self.locate_span(prompt, Span(_SENTINEL)).stop

    @cached_property
    def terminator_ids(self) -> list[int]:
        """The tokens that end an option: the end of the reply, a line break or closing punctuation."""
        pieces = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        ids = {i for i, piece in enumerate(pieces) if piece.startswith(_TERMINATORS) or piece in ("'", "'.", "',")}
        ids |= self.stop_token_ids
        return sorted(i for i in ids if self._embedding_count is None or i < self._embedding_count)

    def _find_search_limit(self, prompt: Prompt, text: str, substring: str) -> int | None:
        """Where the last message that holds `substring` ends: the template after it may hold "user" or "art" too."""
        if not (prompt.templated and self.template) or substring in prompt.prefill or text.count(substring) < 2:
            return None
        turns = list(prompt.messages)
        for index, (role, content) in reversed(list(enumerate(turns))):
            if substring in content:
                turns[index] = (role, content + _BOUNDARY)
                return self.special_tokens.unescape(self.template.render(self._escape_messages(turns))).rfind(_BOUNDARY)
        return None

    def _render_escaped_prompt(self, prompt: Prompt) -> str:
        """Render `prompt`, with placeholders for the special tokens' texts in its messages and prefill."""
        if not prompt.templated:
            return prompt.text
        messages, prefill = self._escape_messages(prompt.messages), self.special_tokens.escape(prompt.prefill)
        if self.template is None:
            return "\n\n".join(content for _, content in messages) + ("\n" if prefill[:1].strip() else "") + prefill
        space = self.reply_space if prefill and not prefill.startswith(" ") else ""
        return self.template.render(messages) + self.reply_preamble + space + prefill

    def _escape_messages(self, messages: Messages) -> Messages:
        return [(role, self.special_tokens.escape(content)) for role, content in messages]

    def _format_options(self, prompt: Prompt, options: Sequence[str]) -> list[str]:
        """Escape `options`, and put `reply_space` before those that start a reply.

        An option's own leading space counts as `reply_space`, unless two options would then be the same text.
        """
        if not prompt.templated:
            return list(options)
        space = self.reply_space if self.is_at_reply_start(prompt) else ""
        return [
            self.special_tokens.escape(option if option[:1] == " " and option[1:] not in options else space + option)
            for option in options
        ]

    def _tokenize(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of rendered prompts."""
        ids = self._encode_to_token_ids(texts)
        for prompt, text, tokens in zip(prompts, texts, ids, strict=True):
            tokens[:0] = self._get_start_ids(prompt, tokens)
            if not tokens:
                raise InputError(f"The prompt {text!r} has no tokens.")
        return ids

    def _tokenize_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        if self.special_tokens.is_escaped(text):
            return self.special_tokens.encode(text)
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return encoded["input_ids"], encoded["offset_mapping"]

    def _encode_to_token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        settings = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        parts = (list(texts[start : start + _BATCH_SIZE]) for start in range(0, len(texts), _BATCH_SIZE))
        rows = [ids for part in parts for ids in self.tokenizer(part, **settings)["input_ids"]]
        for index in compress(count(), map(self.special_tokens.is_escaped, texts)):
            rows[index] = self.special_tokens.encode(texts[index])[0]
        if self._embedding_count is not None:
            token_id = max(map(max, filter(None, rows)), default=0)
            if token_id >= self._embedding_count:
                raise ModelError(
                    f"The token {self.tokenizer.convert_ids_to_tokens(token_id)!r} has id {token_id}, but the model "
                    f"has only {self._embedding_count} embeddings. The tokenizer doesn't match the weights."
                )
        return rows

    def _get_start_ids(self, prompt: Prompt, tokens: list[int]) -> list[int]:
        """Return the start tokens to prepend to plain text. A chat template includes its own."""
        templated = prompt.templated and self.has_chat_template
        return [] if templated or tokens[: len(self.start_ids)] == self.start_ids else self.start_ids

    @cached_property
    def start_ids(self) -> list[int]:
        """The ids, such as a BOS token's, that the tokenizer puts before plain text."""
        with_special, plain = self.tokenizer(_SENTINEL)["input_ids"], self._encode_to_token_ids([_SENTINEL])[0]
        return with_special[: with_special.index(plain[0])]

    def _find_end_of_turn(self) -> int | None:
        """The special token that the template puts after a reply."""
        if self.template is None:
            return None
        special = {i for i, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        return next(
            (token for token in self._encode_to_token_ids([self.template.reply_footer])[0] if token in special), None
        )
