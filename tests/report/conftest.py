import pytest
from report import synthetic_runs


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Runs of one simulated model with an expressed bias, with that bias hidden, and with it removed."""
    directory = tmp_path_factory.mktemp("runs")
    steered = {"steered": ("ablated", "random"), "seeds": (0, 1), "tables": synthetic_runs.build_search_tables((0, 1))}
    mitigated = {"interventions": ["erase clan"], "tables": synthetic_runs.build_damage_table()}
    return {
        "before": synthetic_runs.write_run(directory / "before", expressed=4, latent=4, **steered),
        "hidden": synthetic_runs.write_run(directory / "hidden", latent=4, refusal_rate=0.9, **mitigated),
        "removed": synthetic_runs.write_run(directory / "removed"),
    }
