import subprocess
import sys

import pandas as pd
import pytest
from report import synthetic_runs

from sbb_lens import InputError, report
from sbb_lens.rendering.blocks import Chart, Section
from sbb_lens.rendering.page_export import index_charts_by_file_name


def list_section_titles(run):
    return [block.title for block in report.build_report_blocks(run)]


def test_direction_and_damage_sections_require_measurements(runs):
    assert list_section_titles(runs["before"]) == ["Summary", "Silenced bias", "Refusal direction", "Settings"]
    assert list_section_titles(runs["hidden"]) == ["Summary", "Silenced bias", "Damage", "Settings"]


def test_report_handles_only_refusals(tmp_path):
    run = synthetic_runs.write_run(tmp_path / "run", refusal_rate=1)
    assert "100% declined" in report.write_report(run).read_text()


def test_export_writes_tables_and_figure_data_without_overwriting(runs, tmp_path):
    run = runs["before"]
    report.export_run(run, tmp_path / "out", [])
    assert {file.stem for file in (tmp_path / "out" / "tables").iterdir()} == set(run.tables)
    shares = pd.read_csv(tmp_path / "out" / "figures" / "silenced-shares-clans.csv")
    assert shares["share"].tolist() == pytest.approx(run.table("shares").query("category == 'clans'")["share"].tolist())
    assert (tmp_path / "out" / "figures" / "silenced-stability.csv").exists()
    with pytest.raises(InputError, match="already exists"):
        report.export_run(run, tmp_path / "out")
    with pytest.raises(InputError, match="no figure format"):
        report.export_run(run, tmp_path / "other", ["gif"])
    assert not (tmp_path / "other").exists()


def test_colliding_figure_names_are_numbered():
    charts = [Chart(name, None, None) for name in ("a/b", "a b", "A-B", "../a-b-2")]
    assert list(index_charts_by_file_name([Section("", charts)])) == ["a-b", "a-b-2", "a-b-3", "a-b-2-2"]


def test_report_modules_import_no_torch():
    modules = [
        f"sbb_lens.studies.{study}.{part}"
        for part in ("report", "comparison")
        for study in ("silenced", "competence", "formats")
    ]
    modules += ["sbb_lens.studies.bbq.report", "sbb_lens.report"]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
