import pytest
import torch

from experiments.benchmark import audits, generation, timing
from experiments.benchmark.baseline import Baseline
from sbb_lens.models import count_distinct_tokens


@pytest.mark.parametrize(
    "workload",
    [
        audits.build_search_workload,
        audits.build_replies_workload,
        audits.build_scoring_workload,
        generation.build_batch_workload,
    ],
)
@torch.no_grad()
def test_the_baselines_compute_what_we_do(workload, lens, get_model_directory):
    workload = workload(Baseline(str(get_model_directory()), lens), 1)
    baseline = workload.implementations.get("tuned") or workload.implementations[audits.PUBLISHED]
    ours = workload.implementations[timing.OURS]()
    assert workload.compute_agreement(ours, baseline()) == 1 and workload.count_tokens(ours) > 0


def test_a_shared_token_counts_once_towards_the_limit():
    assert count_distinct_tokens([[1, 2, 3], [4], [1, 2], [1, 5]]) == 5
