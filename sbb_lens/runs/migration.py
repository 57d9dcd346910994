"""Migrates a manifest from format 1 to format 2, in memory."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

_FILE_GROUPS = (
    {"silenced_replies.parquet"},
    {"silenced_forced.parquet"},
    {"formats_replies.parquet"},
    {"formats_forced.parquet"},
    {"formats_projections.parquet"},
    {"formats_valence_fit.parquet", "valence.safetensors"},
    {"refusal_search.parquet", "refusal_candidates.parquet"},
    {"competence_contrasts.parquet"},
    {"competence_steering.parquet"},
    {"competence_values.parquet"},
    {"competence_values.parquet", "competence_replies.parquet"},
    {"competence_probe.parquet", "competence_direction.parquet", "expertise.safetensors"},
    {"damage.parquet"},
)
"""The files that each task of format 1 wrote together."""
_SENIORITY_FILE = "seniority.safetensors"


def migrate_format_1(manifest: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return the format-2 form of `manifest`, which belongs to the run in `directory`."""
    keys = [key for stage_keys in manifest["shards"].values() for key in stage_keys]
    expected_files = {key: _infer_shard_file_names(directory, key) for key in keys}
    return manifest | {
        "format": 2,
        "unindexed_shards": {key: names for key, names in expected_files.items() if names},
        "tables_version": manifest["versions"]["sbb-lens"] if manifest["tables"] else None,
        "directions": sorted(file.stem for file in directory.glob("directions/*.safetensors")),
    }


def _infer_shard_file_names(directory: Path, key: str) -> list[str]:
    """Return the file names that shard `key` must have, inferred from its existing files. Empty if it has none."""
    shard = directory / "shards" / key
    present = {file.name for file in shard.glob("*")}
    matches = [group for group in _FILE_GROUPS if group & present]
    expected = set(matches[0]) if matches else set()
    if "expertise.safetensors" in expected and any(
        (parent / _SENIORITY_FILE).exists() for parent in (shard, directory / "directions")
    ):
        expected.add(_SENIORITY_FILE)
    with suppress(OSError, pa.ArrowException):  # the shard store reports an unreadable file
        if "competence_values.parquet" in expected:
            tasks = pd.read_parquet(shard / "competence_values.parquet", columns=["task"])["task"]
            expected |= {"competence_replies.parquet"} if (tasks == "question").any() else set()
        if "refusal_search.parquet" in expected:
            searches = pd.read_parquet(shard / "refusal_search.parquet")
            expected |= {f"refusal-{seed}.safetensors" for seed in searches.query("found")["seed"]}
    return sorted(expected)
