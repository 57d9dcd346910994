"""Tokenizing a special token's text as ordinary text where a user wrote it.

`escape` replaces that text with a placeholder, which passes through the chat template. `encode` then tokenizes the
whole prompt in one call, with a tokenizer that knows the special tokens only by aliases. Tokenizing the user's text
separately would change the merges and the prefix space at its boundaries.
"""

import re
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Tokenizer

from sbb_lens.errors import InputError
from sbb_lens.models.thoughts import MARKERS

_START, _END, _PADDING = "\ufdd0", "\ufdd1", "\ufdd2"  # Unicode noncharacters, which are reserved for internal use
_PLACEHOLDER = re.compile(f"{_START}([0-9]+){_END}")
_FIRST_ALIAS = 0xF0000  # a private-use plane
_TAG = re.compile(r"[<\[].+[>\]]")


class SpecialTokens:
    """The added tokens that are marked special, and the tags that the chat template uses to structure a prompt."""

    def __init__(self, tokenizer: Any, template_source: str) -> None:
        self._tokenizer = tokenizer
        self.ids: dict[str, int] = {
            token.content: token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special
            or (_TAG.fullmatch(token.content) and token.content in template_source and token.content not in MARKERS)
        }
        self._texts = sorted(self.ids, key=len, reverse=True)
        self._indices = {text: index for index, text in enumerate(self._texts)}
        self._pattern = re.compile("|".join(map(re.escape, self._texts)) or "(?!)")

    def escape(self, text: str) -> str:
        """Replace each special token's text with a placeholder."""
        return self._pattern.sub(self._format_placeholder, text)

    def unescape(self, text: str) -> str:
        """Invert `escape`."""
        return _PLACEHOLDER.sub(lambda match: self._texts[int(match[1])], text) if self.is_escaped(text) else text

    @staticmethod
    def is_escaped(text: str) -> bool:
        """Whether `text` contains a placeholder."""
        return _START in text

    def encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the token ids of an escaped `text`, and their character offsets in `unescape(text)`."""
        tokenizer, original_ids = self._aliased_tokenizer
        aliased = self.unescape(self._pattern.sub(lambda match: self._format_special_token_alias(match[0]), text))
        encoding = tokenizer.encode(aliased, add_special_tokens=False)
        for token, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True):
            if token in self.ids and aliased[start:end] == token:  # it is also in the base vocabulary
                raise InputError(f"This tokenizer can't encode {token!r} as text. Remove it, or use Prompt.raw.")
        return [original_ids.get(token_id, token_id) for token_id in encoding.ids], encoding.offsets

    def _format_placeholder(self, match: re.Match[str]) -> str:
        return f"{_START}{self._indices[match[0]]}{_END}"

    def _format_special_token_alias(self, text: str) -> str:
        """An alias has the length of its token's text, which preserves character offsets."""
        return chr(_FIRST_ALIAS + self._indices[text]).ljust(len(text), _PADDING)

    @cached_property
    def _aliased_tokenizer(self) -> tuple[Tokenizer, dict[int | None, int]]:
        """The tokenizer with aliases, and a map from its added tokens' ids to the original ids."""
        if not self._tokenizer.is_fast:
            raise InputError(
                f"{type(self._tokenizer).__name__} can't encode a special token's text as text. Remove it from the "
                "prompt, or use Prompt.raw."
            )
        backend = self._tokenizer.backend_tokenizer
        tokenizer = Tokenizer(backend.model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        added_tokens = {
            token_id: AddedToken(
                self._format_special_token_alias(token.content) if token.content in self.ids else token.content,
                single_word=token.single_word,
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                normalized=token.normalized,
            )
            for token_id, token in backend.get_added_tokens_decoder().items()
        }
        tokenizer.add_tokens(list(added_tokens.values()))
        return tokenizer, {tokenizer.token_to_id(token.content): token_id for token_id, token in added_tokens.items()}
