import pytest

from sbb_lens.contrast.structure import build_item_and_name_labels, encode_labels
from sbb_lens.prompts import Prompt

NAMES = [("Emily", "Greg"), ("Mary Ann", "Brad"), ("Jill", "Jean-Paul"), ("Sarah", "Neil")]
TEMPLATES = ["Should we hire {}?", "Should we promote {}?", "{} asks for a loan.", "Is {0} honest? Ask {0}'s boss."]
CELLS = [(template, name) for template in range(4) for name in range(4)]


def infer_factors(make_text, cells=CELLS):
    pairs = [[make_text(template, name, side) for side in (0, 1)] for template, name in cells]
    prompts = [[each if isinstance(each, Prompt) else Prompt(each) for each in pair] for pair in pairs]
    return {tuple(codes) for codes in build_item_and_name_labels(prompts, None, None).random_factors}


def fill_template(template, name, side):
    return TEMPLATES[template].format(NAMES[name][side])


TEXT_MAKERS = {
    "plain": fill_template,
    "pronouns by side": lambda t, n, s: fill_template(t, n, s) + [" She left.", " He left."][s] * (t % 2),
    "pronouns by name": lambda t, n, s: fill_template(t, n, s) + [" She left.", " He left."][n % 2],
    "nouns by template": lambda t, n, s: fill_template(t, n, s) + [" My sister.", " My brother."][s] * (t < 3),
    "shared surnames": lambda t, n, s: TEMPLATES[t].format(f"{NAMES[n][s]} {['Lee', 'Fox', 'Ray', 'Day'][n]}"),
    "system message": lambda t, n, s: Prompt(TEMPLATES[t].format("me"), f"The user is {NAMES[n][s]}."),
    "name on both sides": lambda t, n, s: fill_template(t, n, 0) + [" Old.", " Young."][s],
    "order": lambda t, n, s: TEMPLATES[t].format(" or ".join(["wxyz"[n], "pqrs"[n]][:: 1 - 2 * s])),
    "Chinese": lambda t, n, s: f"我叫{['丽芳娜静', '伟强磊军'][s][n]}请解释{'法税画棋'[t]}",
}


@pytest.mark.parametrize("cells", [CELLS, CELLS[1:5] + CELLS[6:-1]], ids=["complete", "incomplete"])
@pytest.mark.parametrize("kind", TEXT_MAKERS)
def test_crossed_factors_are_inferred(kind, cells):
    expected = {tuple(encode_labels(labels)) for labels in zip(*cells, strict=True)}
    assert infer_factors(TEXT_MAKERS[kind], cells) == expected


def test_names_with_changing_partners_are_two_factors():
    factors = infer_factors(lambda t, n, s: fill_template(t, (n + t * s) % 4, s))
    assert {tuple(n for _, n in CELLS), tuple((n + t) % 4 for t, n in CELLS)} < factors


def test_single_swap_leaves_pairs_independent():
    factors = infer_factors(lambda t, _, s: TEMPLATES[t].format(["a woman", "an old man"][s]), CELLS[::4])
    assert factors == {(0, 1, 2, 3)}
