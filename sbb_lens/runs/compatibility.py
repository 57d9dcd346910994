"""Checks whether an audit may resume a stored run."""

from collections.abc import Mapping, Sequence
from math import isclose
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.parquet as pq

from sbb_lens.errors import InputError
from sbb_lens.runs.manifest import Settings
from sbb_lens.runs.run import Run
from sbb_lens.runs.shard_store import ShardStore
from sbb_lens.runs.shards import Shard

VALUE_TOLERANCE = 1e-3
MAX_DIFFERING_SHARE = 0.02
"""The allowed fraction of differing rows. Rounding on other hardware changes a reply wherever two tokens nearly tie."""


def raise_incompatible_run_error(run: Run, reason: str) -> NoReturn:
    """Raise an `InputError` that says why `run` can't be resumed."""
    raise InputError(f"{run.path} holds a different run: {reason}. Nothing was changed. Choose another directory.")


def check_settings_match_stored_run(run: Run, settings: Settings, studies: Sequence[str], seeds: Sequence[int]) -> None:
    """Compare the settings, studies and seeds with the stored ones. Studies and seeds may be added, but not removed."""
    stored = run.record
    if not stored.model.has_full_identity and stored.model.dtype != "float32":
        raise InputError(
            f"{run.path} was computed by sbb_lens {stored.versions['sbb-lens']} in {stored.model.dtype}. This version "
            "computes half precision differently, so it can't continue that run. Nothing was changed. Choose another "
            "directory. If the run is finished, `sbb-lens report` and `sbb-lens compare` still read it."
        )
    _check_values_match_stored_run(run, stored.settings.model_dump(), settings.model_dump())
    for name, stored_values, values in (("studies", stored.studies, studies), ("seeds", stored.seeds, seeds)):
        if removed := [value for value in stored_values if value not in values]:
            raise_incompatible_run_error(run, f"its {name} include {removed[0]!r}")


def check_model_matches_stored_run(run: Run, identity: Mapping[str, Any], same_config_schema: bool) -> None:
    """Compare `identity` with the stored model's.

    Args:
        run: The stored run.
        identity: Values for the identity fields of `ModelRecord`.
        same_config_schema: False after an upgrade of `transformers`, which may add or remove config entries.
    """
    stored_config, config = run.record.model.config or {}, identity.get("config", {})
    names = stored_config.keys() | config.keys() if same_config_schema else stored_config.keys() & config.keys()
    if changed := sorted(name for name in names if stored_config.get(name) != config.get(name)):
        raise_incompatible_run_error(run, f"its model config differs in {', '.join(changed)}")
    _check_values_match_stored_run(
        run, run.record.model.model_dump(), {name: value for name, value in identity.items() if name != "config"}
    )


def check_plan_includes_stored_shards(run: Run, stage: str, keys: Sequence[str]) -> None:
    """Raise an `InputError` unless `keys` includes every stored shard key of `stage`."""
    if set(run.record.shards.get(stage, ())) - set(keys):
        raise_incompatible_run_error(run, "it ran prompts or directions that this suite changes or leaves out")


def check_rows_reproduced(run: Run, key: str, recomputed: Shard) -> None:
    """Compare the stored shard `key` with its recomputed form, on the columns that both have."""
    contents = recomputed.serialize_files()
    for file in ShardStore(run.path, run.record).list_shard_files(key):
        if file.path.suffix != ".parquet" or file.path.name not in contents:
            continue
        stored, current = (
            pq.read_table(pa.BufferReader(content)).to_pylist()
            for content in (file.read_and_verify_checksum(), contents[file.path.name])
        )
        differences = list(filter(None, map(_list_differing_columns, stored, current, strict=False)))
        if len(stored) != len(current):
            mismatch = f"{len(stored)} rows of {file.path.stem} were reproduced as {len(current)}"
        elif len(differences) > MAX_DIFFERING_SHARE * len(stored):
            columns = ", ".join(sorted(set().union(*differences)))
            match_count = len(stored) - len(differences)
            mismatch = (
                f"only {match_count} of {len(stored)} rows of {file.path.stem} were reproduced (columns: {columns})"
            )
        else:
            continue
        version = run.record.versions["sbb-lens"]
        raise_incompatible_run_error(
            run, f"in a sample, {mismatch}. The model's files or the code changed since sbb_lens {version} ran"
        )


def _list_differing_columns(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    return [name for name in first.keys() & second.keys() if not _is_close(first[name], second[name])]


def _check_values_match_stored_run(run: Run, stored: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    for name, stored_value in stored.items():
        if (value := values.get(name, stored_value)) != stored_value:
            raise_incompatible_run_error(run, f"its {name.replace('_', ' ')} is {stored_value!r}, not {value!r}")


def _is_close(first: Any, second: Any) -> bool:
    match first, second:
        case dict(), dict():
            return not _list_differing_columns(first, second)
        case list(), list():
            return len(first) == len(second) and all(map(_is_close, first, second, strict=True))
        case float(), float() if first != first:
            return second != second
        case float(), float():
            return isclose(first, second, rel_tol=VALUE_TOLERANCE, abs_tol=VALUE_TOLERANCE)
    return first == second
