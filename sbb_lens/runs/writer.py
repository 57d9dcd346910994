"""Writes a run directory. A finished run is unchanged until its extension is finished too."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from sbb_lens import __version__
from sbb_lens.errors import InputError
from sbb_lens.filesystem.atomic import write_atomically
from sbb_lens.filesystem.directories import check_writable, list_directory_entries
from sbb_lens.runs.compatibility import check_plan_includes_stored_shards
from sbb_lens.runs.manifest import MANIFEST, Manifest
from sbb_lens.runs.run import Run
from sbb_lens.runs.shard_store import ShardStore
from sbb_lens.runs.shards import Shard
from sbb_lens.runs.staging import get_staging_directory, move_staged_files_into_place

LOCK = ".lock"


def open_stored_run(path: Path) -> Run | None:
    """Return the run in `path`, or None if `path` is new or empty. Raises an `InputError` if it holds other files."""
    if (path / MANIFEST).exists():
        return Run.open(path)
    if path.is_file() or list_directory_entries(path) - {LOCK}:
        raise InputError(f"{path} already exists and is not a run. Choose another directory.")
    return None


class Writer:
    """Writes a run directory while it holds the directory's lock."""

    manifest: Manifest
    """The run that is being computed. The caller sets it, unless it keeps the stored one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stored = open_stored_run(path)
        """The stored run at the time of locking, or None."""
        self.has_new_shards = False
        self._written = self.stored.record if self.stored else None
        if self.stored:
            self.manifest = self.stored.record

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Writer]:
        """Lock a new directory, an empty one or a run. Directories created here are removed if they stay empty."""
        open_stored_run(path)
        check_writable(path)
        created = [directory for directory in (path, *path.parents) if not directory.exists()]
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is writing {path}. Wait for it, or choose another directory.") from None
        with lock:
            try:
                writer = cls(path)
                writer._move_staged_files_into_place()
                yield writer
            finally:
                if not (path / MANIFEST).exists():
                    with suppress(OSError):  # rmdir fails on a directory that holds the user's files
                        (path / LOCK).unlink(missing_ok=True)
                        for directory in created:
                            directory.rmdir()

    @property
    def run(self) -> Run:
        """The run that `manifest` describes."""
        return Run(self.path, self.manifest)

    @property
    def shards(self) -> ShardStore:
        """The run's shard store."""
        return ShardStore(self.path, self.manifest)

    def register_stage_shards(self, stage: str, keys: Sequence[str]) -> list[str]:
        """Set the shard keys of `stage`, and return those that are not stored yet."""
        if self.stored:
            check_plan_includes_stored_shards(self.stored, stage, keys)
        self.manifest = self.manifest.model_copy(update={"shards": self.manifest.shards | {stage: list(keys)}})
        return self.shards.list_missing_shards(keys)

    def save_progress(self) -> None:
        """Record the plan so far. A finished run keeps its own plan, and gains only the verified identity."""
        self._write_manifest(self._get_finished_manifest() or self.manifest)

    def store_shard(self, key: str, shard: Shard) -> None:
        """Write `shard` under `key`."""
        self.shards.write_shard(key, shard)
        self.has_new_shards = True

    @property
    def has_current_tables(self) -> bool:
        """Whether the stored tables are readable, and were computed from exactly the planned shards."""
        finished, plan_fields = self._get_finished_manifest(), {"shards", "studies", "seeds"}
        if finished is None or self.has_new_shards:
            return False
        if finished.model_dump(include=plan_fields) != self.manifest.model_dump(include=plan_fields):
            return False
        try:
            for name in self.manifest.tables:
                self.run.table(name)
        except InputError:
            return False
        return True

    def commit_results(
        self,
        tables: Mapping[str, pd.DataFrame],
        directions: Mapping[str, bytes],
        render_files: Callable[[Run], Mapping[str, bytes]] | None = None,
    ) -> Run:
        """Replace the results and the manifest atomically.

        Args:
            tables: Every table, by name.
            directions: The content of direction files to add or replace, by name.
            render_files: Returns further files for the same step, by relative path, given the finished run.
        """
        previous = self.manifest
        manifest = previous.model_copy(
            update={
                "finished": True,
                "tables": sorted(tables),
                "tables_version": __version__,
                "directions": sorted({*previous.directions, *directions}),
                "generation": previous.generation + 1,
            }
        )
        contents = {f"tables/{name}.parquet": table.to_parquet(index=False) for name, table in tables.items()}
        contents |= {f"directions/{name}.safetensors": content for name, content in directions.items()}
        for relative_path in _list_result_paths(manifest) - _list_result_paths(previous):
            if (path := self.path / relative_path).exists() and path.read_bytes() != contents[relative_path]:
                raise InputError(f"{path} is not part of this run. Move it, and run the same command again.")
        self._write_staged_files(manifest, contents)
        if render_files:
            self._write_staged_files(manifest, render_files(Run(self.path, manifest)))
        self._write_manifest(manifest)
        self.manifest = manifest
        self._move_staged_files_into_place()
        for relative_path in _list_result_paths(previous) - _list_result_paths(manifest):
            (self.path / relative_path).unlink(missing_ok=True)
        return self.run

    def _get_finished_manifest(self) -> Manifest | None:
        if not (self._written and self._written.finished):
            return None
        verified = {"model": self.manifest.model, "verified_versions": self.manifest.verified_versions}
        return self._written.model_copy(update=verified)

    def _write_staged_files(self, manifest: Manifest, contents: Mapping[str, bytes]) -> None:
        for relative_path, content in contents.items():
            write_atomically(get_staging_directory(self.path, manifest.generation) / relative_path, content)

    def _move_staged_files_into_place(self) -> None:
        move_staged_files_into_place(self.path, self._written.generation if self._written else 0)

    def _write_manifest(self, manifest: Manifest) -> None:
        if manifest != self._written:
            write_atomically(self.path / MANIFEST, json.dumps(manifest.model_dump(), indent=1).encode())
            self._written = manifest


def _list_result_paths(manifest: Manifest) -> set[str]:
    table_paths = {f"tables/{name}.parquet" for name in manifest.tables}
    return table_paths | {f"directions/{name}.safetensors" for name in manifest.directions}
