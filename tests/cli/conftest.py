import sys

import pytest
import small

from sbb_lens.cli import main


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path):
    """Runs `sbb-lens` in an empty directory. Returns its stdout, or its error message if `fails` is true."""
    small.shrink_quick(monkeypatch)
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["sbb-lens", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert bool(exit_info.value.code) == fails, exit_info.value.code
        return str(exit_info.value.code) if fails else capsys.readouterr().out

    return run_main
