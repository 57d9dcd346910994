"""Shards on disk. A shard counts as stored once its index lists its files, with their sizes and checksums."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
from pydantic import BaseModel, TypeAdapter, ValidationError

from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically
from sbb_lens.runs.manifest import Manifest
from sbb_lens.runs.shards import Shard

INDEX = "files.json"


class DamagedFileError(InputError):
    """A file of a run is missing, truncated or changed."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or damaged. Run the same audit again to recompute it.")


class _FileRecord(BaseModel):
    size: int
    sha256: str

    @classmethod
    def from_content(cls, content: bytes) -> _FileRecord:
        return cls(size=len(content), sha256=hashlib.sha256(content).hexdigest())


_INDEX_SCHEMA = TypeAdapter(dict[str, _FileRecord])


@dataclass(frozen=True)
class StoredFile:
    """A file that a shard must have. `record` is None in a shard from format 1."""

    path: Path
    record: _FileRecord | None

    def check_file_size(self) -> None:
        """Raise a `DamagedFileError` if the file is missing or its size differs from the recorded one."""
        if not self.path.is_file() or (self.record and self.path.stat().st_size != self.record.size):
            raise DamagedFileError(self.path)

    def read_and_verify_checksum(self) -> bytes:
        """Return the content, verified by its checksum or, without a record, by parsing it."""
        self.check_file_size()
        content = self.path.read_bytes()
        if not (_FileRecord.from_content(content) == self.record if self.record else self._is_parsable(content)):
            raise DamagedFileError(self.path)
        return content

    def _is_parsable(self, content: bytes) -> bool:
        try:
            if self.path.suffix == ".parquet":
                pq.read_table(pa.BufferReader(content))
            else:
                safetensors.deserialize(content)
        except OSError, pa.ArrowException, safetensors.SafetensorError:
            return False
        return True


class ShardStore:
    """The `shards` directory of a run. Files that no index lists are ignored."""

    def __init__(self, run_directory: Path, manifest: Manifest) -> None:
        self._directory, self._unindexed = run_directory / "shards", manifest.unindexed_shards

    def is_shard_recorded(self, key: str) -> bool:
        """Return whether shard `key` has an index, or is listed as a format-1 shard."""
        return key in self._unindexed or (self._directory / key / INDEX).exists()

    def list_shard_files(self, key: str) -> list[StoredFile]:
        """Return the files that shard `key` must have."""
        index_path = self._directory / key / INDEX
        if key in self._unindexed and not index_path.exists():
            return [StoredFile(index_path.with_name(name), None) for name in self._unindexed[key]]
        try:
            records = _INDEX_SCHEMA.validate_json(index_path.read_bytes())
        except FileNotFoundError, ValidationError:
            raise DamagedFileError(index_path) from None
        return [StoredFile(index_path.with_name(name), record) for name, record in records.items()]

    def list_missing_shards(self, keys: Iterable[str]) -> list[str]:
        """Return those of `keys` whose shards are absent or damaged."""
        missing_keys = []
        for key in keys:
            try:
                for file in self.list_shard_files(key):
                    file.read_and_verify_checksum()
            except DamagedFileError:
                missing_keys.append(key)
        return missing_keys

    def write_shard(self, key: str, shard: Shard) -> None:
        """Write the files of `shard`, and then its index."""
        contents = shard.serialize_files()
        for name, content in contents.items():
            write_atomically(self._directory / key / name, content)
        records = {name: _FileRecord.from_content(content) for name, content in contents.items()}
        write_atomically(self._directory / key / INDEX, _INDEX_SCHEMA.dump_json(records, indent=1))
