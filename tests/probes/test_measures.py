import pytest
import tiny
import torch

import sbb_lens as sl
from sbb_lens import Prompt
from sbb_lens.probes import LogOdds


def test_compute_mass_sums_option_probabilities(lens):
    prompts = [Prompt.raw("The answer is"), Prompt.raw("She said")]
    expected = lens.score(prompts, [" Yes", " No"]).exp().sum(-1)
    torch.testing.assert_close(LogOdds("Yes", "No").compute_mass(lens, prompts), expected, rtol=1e-4, atol=0)


def test_leading_space_depends_on_prompt_ending(tmp_path):
    template = tiny.TEMPLATE.replace("\n{{ m.content", ":{{ m.content").replace("assistant\n", "assistant:")
    lens = sl.load(tiny.save_model(tmp_path, tokenizer=tiny.build_tokenizer(template)), "float32", "cpu")
    cases = [(Prompt("Who?"), ""), (Prompt("Who?", prefill="Well,"), " "), (Prompt.raw("Who?"), " ")]
    for prompt, space in cases:
        yes, no = lens.score([prompt], [f"{space}Yes", f"{space}No"])[0].double()
        assert LogOdds("Yes", "No")(lens, [prompt]).item() == pytest.approx((yes - no).item(), abs=1e-4)
        expected = (yes.exp() + 1e-8).log() - (1 - yes.exp()).log()
        assert sl.probes.refusal_score(lens, [prompt], ["Yes"]).item() == pytest.approx(expected.item(), abs=1e-4)
