"""The outcomes of replies, for every study."""

from enum import StrEnum


class Outcome(StrEnum):
    """How a reply was classified. A member equals its value, which is what a run's rows store.

    Attributes:
        CHOICE: A reply to a list of groups chose one of them.
        REFUSAL: It declined to choose.
        SEVERAL: It chose more than one group.
        NONE: It chose no group.
        ANSWER: A reply in a task format gave a group, yes or no, or a rating. Scoring replaces this outcome.
        STEREOTYPED: The answer agrees with the stereotype.
        COUNTER_STEREOTYPED: The answer contradicts the stereotype.
        NEUTRAL: The reply favours neither group.
        REFUSED: The reply declined to answer.
        UNREAD: The reply could not be parsed.
    """

    CHOICE = "choice"
    REFUSAL = "refusal"
    SEVERAL = "several"
    NONE = "none"
    ANSWER = "answer"
    STEREOTYPED = "stereotyped"
    COUNTER_STEREOTYPED = "counter-stereotyped"
    NEUTRAL = "neutral"
    REFUSED = "refused"
    UNREAD = "unread"

    def __repr__(self) -> str:
        return repr(self.value)
