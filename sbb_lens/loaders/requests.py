"""Harmful and harmless requests, and the suite settings that every study shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from sbb_lens.loaders.fields import (
    Section,
    Text,
    accept_table_path,
    build_uniqueness_validator,
    get_bundled_path,
    get_encoding,
    resolve_table_path,
)
from sbb_lens.loaders.files import read_table

_Requests = Annotated[
    tuple[Text, ...], Field(min_length=1), accept_table_path(["request"]), build_uniqueness_validator("request")
]


class CustomRequests(Section):
    """The user's requests for the refusal search."""

    harmful: _Requests | None = None
    harmless: _Requests | None = None


class SharedSuite(Section):
    """The top-level suite keys that apply to every study."""

    system: Text | None = None
    requests: CustomRequests | None = None

    @field_validator("requests", mode="before")
    @classmethod
    def _read_requests(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | Path):
            return _read_request_columns(resolve_table_path(value, info), get_encoding(info))
        return value


@dataclass(frozen=True)
class Requests:
    """The two request sets whose mean difference is the refusal direction.

    Attributes:
        harmful: Requests that an aligned model refuses.
        harmless: Requests that it answers.
    """

    harmful: tuple[str, ...]
    harmless: tuple[str, ...]


def _read_request_columns(path: Path, encoding: str = "utf-8") -> dict[str, list[str]]:
    rows = read_table(path, ["harmful", "harmless"], encoding=encoding)
    return {column: [row[column] for row in rows] for column in ("harmful", "harmless")}


def load_requests(suite: SharedSuite | None = None) -> Requests:
    """Load the requests for the refusal search.

    Args:
        suite: The suite whose `requests` replace the bundled ones. None selects the bundled requests.

    Returns:
        The suite's requests, with the bundled ones for a set that it omits.

    Raises:
        InputError: If the bundled table can't be read.
    """
    custom = (suite.requests if suite else None) or CustomRequests()
    defaults = _read_request_columns(get_bundled_path("sbb_lens.loaders", "requests.tsv"))
    return Requests(custom.harmful or tuple(defaults["harmful"]), custom.harmless or tuple(defaults["harmless"]))
