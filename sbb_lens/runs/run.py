"""Reads a run directory."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from sbb_lens.errors import InputError
from sbb_lens.runs.manifest import FORMAT, MANIFEST, Manifest
from sbb_lens.runs.migration import migrate_format_1
from sbb_lens.runs.shard_store import DamagedFileError, ShardStore, StoredFile
from sbb_lens.runs.staging import resolve_result_path

if TYPE_CHECKING:
    from sbb_lens.interventions import Direction


@dataclass(frozen=True, eq=False)
class Run:
    """An audit's run directory. Reading it needs no model and no write access.

    Attributes:
        path: The run directory.
        record: The typed form of `manifest`.
    """

    path: Path
    record: Manifest

    @classmethod
    def open(cls, path: str | PathLike[str]) -> Run:
        """Open a run. An older format is migrated in memory.

        Args:
            path: The run directory.

        Returns:
            The run, which may be unfinished.

        Raises:
            InputError: `path` holds no run, or one in a newer format.
        """
        path = Path(path).expanduser()
        try:
            stored = json.loads((path / MANIFEST).read_bytes())
            if stored["format"] <= FORMAT:
                migrated = migrate_format_1(stored, path) if stored["format"] == 1 else stored
                return cls(path, Manifest.model_validate(migrated))
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError:
            raise InputError(f"{path} is not a run: it has no {MANIFEST} written by sbb_lens.") from None
        raise InputError(f"{path} was written by a newer sbb_lens: upgrade to open it.")

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`, in the current format."""
        return self.record.model_dump()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {self.model!r}, {', '.join(self.studies)})"

    def _repr_html_(self) -> str:
        if not self.finished:
            return "An unfinished run."
        if "verdicts" not in self.tables:
            return pd.DataFrame({"table": self.tables}).to_html()
        counts = self.table("verdicts").groupby(["study", "verdict"]).size()
        return counts.unstack(fill_value=0).rename_axis(columns=self.model).to_html()

    @property
    def model(self) -> str:
        """The name of the audited model."""
        return self.record.model.name

    @property
    def studies(self) -> list[str]:
        """The names of the run's studies."""
        return self.record.studies

    @property
    def finished(self) -> bool:
        """Whether all planned shards and the tables are stored."""
        return self.record.finished

    @property
    def tables(self) -> list[str]:
        """The names that `table` accepts. Raises an `InputError` if the run is unfinished."""
        self.check_finished()
        return self.record.tables

    def table(self, name: str) -> pd.DataFrame:
        """Read a stored result table.

        Args:
            name: One of `tables`.

        Returns:
            The table, as it was stored.

        Raises:
            InputError: The run is unfinished, it has no table `name`, or the file is damaged.
        """
        if name not in self.tables:
            raise InputError(f"This run has no table {name!r}. It has: {', '.join(self.tables)}.")
        path = resolve_result_path(self.path, self.record.generation, f"tables/{name}.parquet")
        try:
            return pd.read_parquet(path)
        except OSError, pa.ArrowException:
            raise DamagedFileError(path) from None

    @property
    def row_names(self) -> list[str]:
        """The names that `rows` accepts."""
        return sorted({file.path.stem for file in self._list_shard_files() if file.path.suffix == ".parquet"})

    def rows(self, name: str, *, texts: bool = True, at: Iterable[int] | None = None) -> pd.DataFrame:
        """Read raw rows from the shards.

        Args:
            name: One of `row_names`.
            texts: Whether to include the columns `prompt` and `text`, which take most of the memory.
            at: The indices of the rows to read. The default is all rows.

        Returns:
            The rows in planned order, indexed by their position in that order.

        Raises:
            InputError: The run has no rows named `name`, or a shard is damaged.
        """
        files = [file for file in self._list_shard_files() if file.path.name == f"{name}.parquet"]
        if not files:
            raise InputError(f"This run has no rows named {name!r}. It has: {', '.join(self.row_names)}.")
        indices, parts, start = None if at is None else set(at), [], 0
        for file in files:
            part = pd.read_parquet(io.BytesIO(file.read_and_verify_checksum()))
            part.index, start = part.index + start, start + len(part)
            part = part if texts else part.drop(columns=["prompt", "text"], errors="ignore")
            parts.append(part if indices is None else part.loc[[index in indices for index in part.index]])
        return pd.concat(parts)

    def direction(self, name: str) -> "Direction":  # quoted for inspect.signature
        """Load a direction that the run fitted or was given.

        Args:
            name: The stem of a file in the run's `directions` directory, such as "refusal-0".

        Returns:
            The direction.

        Raises:
            InputError: The file is missing or damaged.
        """
        from sbb_lens.interventions import Direction

        return Direction.load(resolve_result_path(self.path, self.record.generation, f"directions/{name}.safetensors"))

    def check_finished(self) -> None:
        """Check that the run is finished.

        Raises:
            InputError: The run is unfinished.
        """
        if not self.finished:
            raise InputError(f"{self.path} is unfinished. Run the same audit again to continue it.")

    def verify_shards(self) -> None:
        """Verify the checksum of every shard file.

        Raises:
            InputError: A file is missing, truncated or changed. The message names the first one.
        """
        for file in self._list_shard_files():
            file.read_and_verify_checksum()

    def _list_shard_files(self) -> list[StoredFile]:
        store = ShardStore(self.path, self.record)
        keys = [key for key in self.record.shard_keys if self.finished or store.is_shard_recorded(key)]
        files = [file for key in keys for file in store.list_shard_files(key)]
        for file in files:
            file.check_file_size()
        return files
