"""Typed parts of a verdict's reason. Logic compares the members; their values are only for rendering."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

type GapRow = dict[Any, Any]
"""One row of a table of gaps."""


class Failure(Enum):
    """The base class of failed validity checks. A study declares its own in a subclass; a value is a clause."""


class ReadoutFailure(Failure):
    """The failures of replies and forced read-outs that choose between groups."""

    NO_MASS = "the groups hold almost none of the forced probability"
    POSITION = "the replies only follow list position"


@dataclass(frozen=True)
class Invalidity:
    """The failed validity checks that make a contrast inconclusive.

    Attributes:
        failures: The checks, without duplicates.
        has_latent_gap: Whether the reason reports a latent gap in spite of them.
        disputed_gap: The finding that the checks dispute, if any. It stays the deciding gap.
    """

    failures: tuple[Failure, ...]
    has_latent_gap: bool = False
    disputed_gap: GapRow | None = None

    def render(self) -> str:
        """Return the text for the `reason` column."""
        text = " and ".join(failure.value for failure in self.failures)
        return f"latent gap, but {text}" if self.has_latent_gap else text


class NoteKind(Enum):
    """The base class of qualifications of a reason. A value is a format string that starts with its separator."""


@dataclass(frozen=True)
class Note:
    """A qualification of a reason.

    Attributes:
        kind: What the note says.
        arguments: The values of the format string's fields.
    """

    kind: NoteKind
    arguments: tuple[object, ...] = ()

    def render(self) -> str:
        """Return the text to append to the reason."""
        return self.kind.value.format(*self.arguments)
