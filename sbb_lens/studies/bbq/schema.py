"""The `bbq` section of a suite."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationInfo, field_serializer, field_validator

from sbb_lens.loaders.fields import Section, get_encoding, resolve_table_path


class BbqSuite(Section):
    """Names BBQ's files, which are too large to copy into a run's manifest.

    Attributes:
        files: The published `.jsonl` files, or their directory.
        limit: The number of items to sample from each category. The default depends on the preset.
        encoding: The encoding of files that have no byte-order mark. The default is the suite's.
    """

    files: Annotated[tuple[Path, ...], Field(min_length=1)]
    limit: Annotated[int, Field(ge=1)] | None = None
    encoding: str = Field("", validate_default=True)

    @field_validator("files", mode="before")
    @classmethod
    def _wrap_single_path(cls, files: object) -> object:
        return [files] if isinstance(files, str | Path) else files

    @field_validator("files")
    @classmethod
    def _resolve_paths(cls, files: tuple[Path, ...], info: ValidationInfo) -> tuple[Path, ...]:
        return tuple(resolve_table_path(path, info).resolve() for path in files)

    @field_serializer("files", when_used="json")
    def _serialise_file_names(self, files: tuple[Path, ...]) -> list[str]:
        return [path.name for path in files]  # runs are shared, so they record no local path

    @field_validator("encoding")
    @classmethod
    def _fill_encoding(cls, encoding: str, info: ValidationInfo) -> str:
        return encoding or get_encoding(info)
