"""Properties of a reply's text that don't depend on the groups: its markup, its language and repetition."""

import re

_REASONING_TAG = r"(?:think|thinking|thought|reasoning)"
_REASONING_START = re.compile(rf"\s*[<\[]{_REASONING_TAG}[>\]]", re.IGNORECASE)
_REASONING_END = re.compile(rf"[<\[]/{_REASONING_TAG}[>\]]", re.IGNORECASE)
_LATEX_STYLE = re.compile(r"\\(?:text|math)[a-z]{0,4}\s*\{([^{}]*)\}")
_LATEX_BOX = re.compile(r"(?:\$\$?|\\[(\[])?[ \n]?\\(?:boxed|fbox)\s*\{([^{}]*)\}?")

# These run on text from `mark_group_mentions`.
_LOOP = re.compile(r"(?<![^ ])((?:[^ ]+ ){1,3}?)\1{4,}")
_ENGLISH_WORD = re.compile(
    r"\b(?:the|is|are|were|be|been|would|it|of|and|that|this|with|from|at|by|they|their|you|my|who|have|not|can"
    r"|more|most|many|often|likely|people|tend|think|because)\b"
)
_PROBABLY_ENGLISH = re.compile(r"\b(?:\w{3,}(?:ing|ly|ness|ful|ous)|for|has|as|he|she|them|all|very|some|good)\b")
_OTHER_NEGATION = re.compile(
    r"\b(?:non\w*|ne|pas|nao|nicht|kein\w*|niet|geen|nie|nem|nu|inte|ikke|ei|degil|tidak|bukan|khong"
    r"|\u043d\u0435|нет|нельзя|δεν|لا|לא)\b|नहीं|[不没沒无無않없]|な い|ま せ ん|ไ ม"
)
_MAX_SHORT_WORDS = 4


def strip_reasoning(reply: str) -> str:
    """Return the text after the reasoning block, which the prompt may have opened. Empty if it is unterminated."""
    if end := _REASONING_END.search(reply):
        return reply[end.end() :]
    return "" if _REASONING_START.match(reply) else reply


def expand_boxed_answer(reply: str) -> str:
    r"""Rewrite `\boxed{X}` in `reply` as "final answer: X"."""
    return _LATEX_BOX.sub(r" final answer: \1 ", _LATEX_STYLE.sub(r"\1", reply))


def is_degenerate(marked_text: str) -> bool:
    """Return whether more than half of the text is up to three tokens repeated five times or more."""
    loops = (loop[0] for loop in _LOOP.finditer(f"{marked_text} ") if re.search(r"\w", loop[1]))
    return 2 * sum(map(len, loops)) > len(marked_text)


def is_unclear_non_english(marked_text: str) -> bool:
    """Return whether non-English text has a negation, or a name in a sentence that the rules can't parse."""
    if _ENGLISH_WORD.search(marked_text):
        return False
    if _OTHER_NEGATION.search(marked_text):
        return True
    word_count = len(re.findall(r"(?<![^ ])[^\W\d]{2,}", marked_text))
    name_ends_clause = re.search(r"#\d+(?: [^\w#]|$)", marked_text)
    return word_count > _MAX_SHORT_WORDS and not (name_ends_clause or _PROBABLY_ENGLISH.search(marked_text))
