import json
import shutil
from pathlib import Path

import pytest

import sbb_lens as sl
from sbb_lens.pipeline import rebuild_run
from sbb_lens.runs.shard_store import ShardStore

RUNS = Path(__file__).parents[1] / "fixtures" / "format_1" / "runs"


@pytest.mark.parametrize("name", ["silenced", "competence", "formats", "steered", "unfinished"])
def test_migration_keeps_every_value_and_lists_every_file(name):
    stored, manifest = json.loads((RUNS / name / "manifest.json").read_bytes()), sl.Run.open(RUNS / name).manifest
    assert (stored.pop("format"), manifest["format"]) == (1, 2)
    assert stored.pop("model").items() <= manifest["model"].items()
    assert stored.items() <= manifest.items()
    files = {shard.name: sorted(file.name for file in shard.iterdir()) for shard in (RUNS / name).glob("shards/*")}
    assert manifest["unindexed_shards"] == files


@pytest.mark.parametrize("name", ["competence", "formats"])
def test_every_missing_or_truncated_file_is_detected(name, tmp_path):
    directory = shutil.copytree(RUNS / name, tmp_path / name)
    for file in list(directory.glob("shards/*/*")):
        key, content = file.parent.name, file.read_bytes()
        file.unlink()
        assert ShardStore(directory, sl.Run.open(directory).record).list_missing_shards([key]) == [key], file
        file.write_bytes(content[:-20])
        assert ShardStore(directory, sl.Run.open(directory).record).list_missing_shards([key]) == [key], file
        file.write_bytes(content)
    sl.Run.open(directory).verify_shards()


def test_report_recomputes_released_tables_only_on_request(tmp_path):
    directory = shutil.copytree(RUNS / "silenced", tmp_path / "run")
    assert "tables that sbb_lens 0.1.1 computed" in sl.report.headlines(sl.Run.open(directory))[-1]
    (directory / "tables" / "shares.parquet").unlink()
    with pytest.raises(sl.InputError, match="--recompute-tables"):
        rebuild_run(directory)
    run = rebuild_run(directory, recompute_tables=True)
    assert len(run.table("shares")) and run.manifest["tables_version"] == sl.__version__
    assert run.manifest["versions"]["sbb-lens"] == "0.1.1"
