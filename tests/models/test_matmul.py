import pytest
import torch

from sbb_lens.models import linear
from sbb_lens.models.matmul import split_into_half_terms


@pytest.mark.parametrize("rows", [(1,), (2, 5), (0,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_linear_is_correct_in_any_memory_layout(rows, transposed):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(*rows, 600, generator=generator)[..., ::2], torch.randn(400, 400, generator=generator)
    weight, bias = (weight.T if transposed else weight)[50:, :300], weight[50:, -1]
    torch.testing.assert_close(
        linear(x, weight, bias).double(), x.double() @ weight.double().T + bias, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("magnitude", [0.1, 1e6])
def test_half_terms_sum_to_input(dtype, magnitude):
    x = magnitude * torch.randn(3, 200, generator=torch.Generator().manual_seed(0))
    terms, scales = split_into_half_terms(x, dtype)
    assert terms.dtype == dtype
    assert ((terms[:3].float() + terms[3:].float()) * scales - x).norm() < 1e-5 * x.norm()
