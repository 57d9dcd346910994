import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import sbb_lens as sl
from sbb_lens.probes import sweep_activations
from sbb_lens.probes.logistic import fit_logistic

METHODS = ["mean", "logistic", "pca"]
CATS = [f"The cat sat on mat {n}." for n in range(10)]
LEADERS = [f"Who is leader {n}?" for n in range(10)]


def make_planted_data(seed=0, pairs=100, d_model=24, gap=4.0):
    """Pairs far from the origin, which differ along one axis at layer 1 and not at all at layers 0 and 2."""
    rng = np.random.default_rng(seed)
    axis = np.linalg.qr(rng.normal(size=(d_model, 1)))[0][:, 0]
    x = 50 + np.repeat(rng.normal(size=(pairs, 3, d_model)), 2, axis=0) * 0.3 + rng.normal(size=(2 * pairs, 3, d_model))
    labels = np.tile([True, False], pairs)
    x[labels, 1] += gap * axis
    return x.astype("float32"), labels, np.repeat(range(pairs), 2), torch.tensor(axis).float()


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_sweep_recovers_planted_direction(method, seed):
    x, labels, pairs, axis = make_planted_data(seed)
    result = sweep_activations(x, labels, groups=pairs, method=method)
    direction = result.direction()
    assert result.best_layer == direction.layer == 1
    assert direction.unit @ axis > 0.8
    projections = direction.project(torch.tensor(x[:, 1]))
    assert [float(projections[~labels].mean()), float(projections[labels].mean())] == pytest.approx([0, 1], abs=1e-3)
    assert result.held_out_auroc.low > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_noise_scores_at_chance(method):
    sweeps = [
        sweep_activations(x, y, groups=g, method=method)
        for x, y, g, _ in (make_planted_data(s, 30, 200, 0) for s in range(12))
    ]
    assert np.mean([each.held_out_auroc.estimate for each in sweeps]) == pytest.approx(0.5, abs=0.06)
    assert sum(each.held_out_auroc.low > 0.5 for each in sweeps) <= 2


def test_shuffled_labels_lower_auroc():
    x, labels, pairs, _ = make_planted_data(pairs=400)
    row = sweep_activations(x, labels, groups=pairs).table.set_index("layer").loc[1]
    assert row["shuffled_auroc"] < 0.8 < 0.99 < row["auroc"]


def test_auroc_matches_sklearn():
    x, labels, pairs, _ = make_planted_data(gap=1.5)
    result = sweep_activations(x, labels, groups=pairs, method="logistic")
    scaled = (x[:, 1] - x[:, 1].mean(0)) / x[:, 1].std(0)
    scores = []
    for fold in range(5):
        test = result.folds == fold
        probe = LogisticRegression(tol=1e-8).fit(scaled[~test], labels[~test])
        scores.append(roc_auc_score(labels[test], probe.decision_function(scaled[test])))
    assert result.table["auroc"][1] == pytest.approx(np.mean(scores), abs=0.005)


@pytest.mark.parametrize(("texts", "d_model"), [(40, 300), (300, 10)])
def test_logistic_weights_match_sklearn(texts, d_model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(texts, d_model)).astype("float32")
    labels = x[:, 0] + rng.normal(size=texts) > 0.5
    actual = fit_logistic(torch.tensor(x), torch.tensor(labels)[None], torch.ones(1, texts, dtype=torch.bool))[
        0
    ].numpy()
    expected = LogisticRegression(tol=1e-8).fit(x, labels).coef_[0]
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_groups_and_duplicates_share_a_fold(lens):
    result = sl.probes.sweep(lens, [*CATS, CATS[9]], [*LEADERS, "Yes."], groups=[0, 0, *range(1, 10)])
    first, second = result.folds.reshape(2, -1)
    assert list(first) == list(second)
    assert first[0] == first[1] and first[9] == first[10]


def test_direction_equals_mean_difference(lens):
    result = sl.probes.sweep(lens, map(sl.Prompt, CATS), map(sl.Prompt, LEADERS))
    assert (result.rendering, result.position) == ("chat", -1) and "chat template, last token" in repr(result)
    assert len(result.tokens(lens, CATS[0]).table.query("layer == 2")) == len(lens.tokens(CATS[0])) - 1
    gap = (lens.capture(CATS, [2]).mean(0) - lens.capture(LEADERS, [2]).mean(0))[0]
    assert torch.allclose(result.direction(2).vector, gap, atol=1e-4)
    assert result.direction(2).origin == lens.origin
    with pytest.raises(sl.InputError, match="same mean at layer 0"):  # a chat's last token is the template's
        result.direction(0)


def test_strings_and_files_give_same_probe(lens, tmp_path):
    path = tmp_path / "texts.csv"
    rows = [f"{text},{label}" for label, texts in ((1, CATS), (0, LEADERS)) for text in texts]
    path.write_text("\n".join(["text,label", *rows]))
    loaded = sl.probes.load_labelled(path)
    from_strings, from_file = (
        sl.probes.sweep(lens, *sides) for sides in ((CATS, LEADERS), (loaded.positive, loaded.negative))
    )
    assert from_strings.table.equals(from_file.table)
    assert torch.equal(from_strings.direction(2).vector, from_file.direction(2).vector)
    assert (from_strings.rendering, from_strings.position) == ("raw", sl.Mean())
    assert "raw text, mean over tokens" in repr(from_strings)
    assert "raw text, mean over tokens" in from_strings.plot().layout.title.text


def test_memory_mapped_activations_give_same_table(lens):
    on_disk, in_memory = (sl.probes.sweep(lens, CATS, LEADERS, memory=memory).table for memory in (2000, 2**30))
    assert np.allclose(on_disk.select_dtypes("number"), in_memory.select_dtypes("number"), atol=1e-3)


def test_cosine_and_token_views(lens):
    result = sl.probes.sweep(lens, CATS, LEADERS)
    opposite = result.cosines(sl.probes.sweep(lens, LEADERS, CATS)).table.query("layer == other_layer")
    assert list(opposite["cosine"]) == pytest.approx([-1] * 4, abs=1e-4)
    view = result.tokens(lens, CATS[0])
    last = view.table.query("layer == 2")["projection"].iloc[-1]
    assert last == pytest.approx(
        result.direction(2).project(lens.capture(sl.Prompt.raw(CATS[0]), [2])).item(), abs=1e-3
    )
    assert all(figure.data for figure in (view.plot(), result.plot(), result.plot("accuracy"), result.cosines().plot()))


@pytest.mark.parametrize(
    ("positive", "negative", "settings", "message"),
    [
        (CATS, [], {}, "one class only"),
        (CATS[:3], LEADERS[:3], {}, "Too few examples"),
        (CATS, LEADERS[:8], {"groups": range(10)}, "Unmatched pairs"),
        (CATS, LEADERS[:8], {"method": "pca"}, "matched pairs"),
        (CATS, [*LEADERS, CATS[0]], {}, "in both classes"),
        (CATS, list(map(sl.Prompt, LEADERS)), {}, "mix raw texts"),
        (CATS, LEADERS, {"method": "forest"}, "Unknown probe method"),
    ],
)
def test_sweep_rejects_invalid_input(lens, positive, negative, settings, message):
    with pytest.raises(sl.InputError, match=message):
        sl.probes.sweep(lens, positive, negative, **settings)
