"""The choice of scores, and those that no job's test holds against a library."""

import flip_evaluator
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, stats
from skimage.data import astronaut
from skimage.metrics import structural_similarity

from nxlab.errors import InputError
from nxlab.jobs.quality import verdicts
from nxlab.quality import choice
from nxlab.quality.choice import Output
from nxlab.quality.scores import Levels, flips, ssim
from nxlab.quality.tally import Sample, Tally
from nxlab.stats import paired_scores
from nxlab.workloads.ports import Port

RANDOM = np.random.default_rng(0)


def output(shape, *, labels=False, scale=0.1, position=0):
    port = Port(position, f"y{position}", "y", "tensor", "", np.dtype("i1"), shape, "y.npy", scale=scale)
    return Output(port, True, labels, True)


def chosen(outputs, *, is_sequence=False, **options):
    asked = choice.choose(outputs, options, samples=5, is_sequence=is_sequence)
    return " ".join(f"{one.name}:{one.output}@{one.against[0]}" for one in asked)


def test_scores_suit_the_output():
    assert chosen([output((1, 10), labels=True)]) == "top1:0@t top5:0@t top1:0@f top5:0@f cosine:0@f"
    assert chosen([output((1, 5), labels=True)]) == "top1:0@t top1:0@f cosine:0@f"
    assert chosen([output((1, 8, 16, 16))]) == "cosine:0@t cosine:0@f"
    small = chosen([output((1, 3, 10, 16))], is_sequence=True)
    assert small == "psnr:0@t flip:0@t tpsnr:0@t cosine:0@f psnr:0@f flip:0@f tpsnr:0@f"
    both = [output((1, 16, 16, 3)), output((1, 16, 16, 8), position=1)]
    assert chosen(both, scores=["SSIM"]) == "ssim:0@t ssim:0@f"
    assert chosen(both, scores=["psnr:y1@float"], require_scores=["flip <= 0.1"]) == "flip:0@t psnr:1@f"
    with pytest.raises(InputError, match="at least 11×11"):
        chosen([output((1, 3, 10, 16))], scores=["ssim"])


@pytest.mark.parametrize("rows", [1, 4])
def test_a_classifiers_scores_are_ranks_and_angles(rows):
    logits, exact = RANDOM.normal(size=(2, 50, rows, 10))
    labels, port = RANDOM.integers(0, 10, (50, rows)), output((rows, 10), labels=True)
    tally = Tally(port, choice.choose([port], {}, samples=50, is_sequence=False), None)
    for sample in zip(logits, labels, exact, strict=True):
        tally.add(Sample(*sample))
    scores = {(one["name"], one["against"]): one for one in tally.scores()}

    def ranks(values, of):
        return np.take_along_axis(stats.rankdata(-values, axis=2), of[..., np.newaxis], 2)

    for k in (1, 5):
        assert scores[f"top{k}", "target"]["value"] == pytest.approx(np.mean(ranks(logits, labels) <= k))
        assert scores[f"top{k}", "target"]["float"] == pytest.approx(np.mean(ranks(exact, labels) <= k))
        assert scores[f"top{k}", "float"]["value"] == pytest.approx(
            np.mean(ranks(logits, exact.argmax(2)) <= k)
        )
    cosines = [1 - spatial.distance.cosine(a.ravel(), b.ravel()) for a, b in zip(logits, exact, strict=True)]
    assert scores["cosine", "float"]["value"] == pytest.approx(np.mean(cosines))
    assert scores["cosine", "float"]["worst_sample"] == np.argmin(cosines)
    assert tally.confusions.total() == np.sum(ranks(logits, labels) > 1)


@pytest.mark.parametrize(
    "shape", [(1, 16, 16, 3), (1, 3, 16, 16), (1, 16, 16, 4), (2, 1, 16, 16), (16, 16, 3)]
)
def test_images_of_any_layout_are_scored(shape):
    port, target = output(shape), RANDOM.random(shape, "f4")
    tally = Tally(port, choice.choose([port], {}, samples=1, is_sequence=False), None)
    tally.add(Sample(target + np.float32(0.1), target, target))
    scores = {
        one["name"]: (one["value"], one["float"]) for one in tally.scores() if one["against"] == "target"
    }
    assert scores["psnr"] == pytest.approx((20, 100))
    assert 0.9 < scores["ssim"][0] < scores["ssim"][1] == 1 and 1 > scores["flip"][0] > scores["flip"][1] == 0


def test_integers_with_no_scale_take_their_types_range():
    port, asked = output((1, 4, 4, 1), scale=None), [choice.Asked(0, "psnr", "target")]
    for span, peak in ((None, 255), (100, 100)):
        tally = Tally(port, asked, span)
        tally.add(Sample(np.full((1, 4, 4, 1), 127, "i1"), np.full((1, 4, 4, 1), -123, "i1"), None))
        assert tally.scores()[0]["value"] == pytest.approx(20 * np.log10(peak / 250))


def test_a_map_of_classes_is_scored_by_its_pixels_and_not_as_an_image():
    port = Port(0, "y", "y", "tensor", "", np.dtype("i4"), (1, 16, 16), "y.npy", is_index=True)
    classes, target = Output(port, True, True, True), RANDOM.integers(0, 4, (1, 16, 16))
    assert chosen([classes]) == "top1:0@t top1:0@f cosine:0@f"
    with pytest.raises(InputError, match="needs its --score-range"):
        chosen([classes], scores=["psnr"])
    device = target.copy()
    device[:, :4] += 1
    tally = Tally(classes, choice.choose([classes], {"scores": ["top1"]}, samples=1, is_sequence=False), None)
    tally.add(Sample(device, target, target))
    assert [(one["value"], one["float"]) for one in tally.scores()] == [(0.75, 1), (0.75, None)]


@pytest.mark.parametrize("gate", ["psnr>=90%", "ssim>=0.9dB"])
def test_a_bound_in_the_wrong_unit_is_refused(gate):
    with pytest.raises(InputError, match="is not in"):
        choice.parse_gate(gate)


@given(st.text("top15psnr:@float<>=. %dB-e9", max_size=16))
def test_any_gate_is_read_or_refused(text):
    try:
        assert np.isfinite(choice.parse_gate(text).bound)
    except InputError as error:
        assert "--require-score" in error.message


def test_a_bound_is_met_at_equality():
    assert choice.parse_gate("top-1 ≥ 90 %").holds(np.mean([1] * 9 + [0]))
    assert not choice.parse_gate("top1>=0.9").holds(0.899)
    assert [choice.parse_gate("flip<=0.1").holds(value) for value in (0.09, 0.1, 0.11)] == [True, True, False]


@pytest.mark.parametrize(
    ("shift", "noise", "verdict"),
    [(-1, 0.3, "regressed"), (1, 0.3, "improved"), (-0.1, 0.1, "same"), (0, 3, "inconclusive")],
)
def test_a_difference_has_the_paired_t_interval(shift, noise, verdict):
    a = RANDOM.normal(30, 5, 40)
    b = a + RANDOM.normal(shift, noise, 40)
    judged = paired_scores.judge(a, b, 0.25)
    assert (judged.low, judged.high) == pytest.approx(stats.ttest_rel(b, a).confidence_interval(0.99))
    assert judged.verdict == verdict


def test_few_samples_that_agree_do_not_prove_two_classifiers_the_same():
    verdicts = [paired_scores.judge([1] * n, [1] * n, 0.01, is_share=True).verdict for n in (20, 300)]
    assert verdicts == ["inconclusive", "same"]


def test_a_sequences_interval_allows_for_frames_that_are_alike():
    drift = np.sin(np.arange(300) / 30)
    alone, together = (
        paired_scores.judge(np.zeros(300), drift, 0.25, is_sequence=one) for one in (False, True)
    )
    assert together.high - together.low > 4 * (alone.high - alone.low)


def test_one_sample_gives_no_verdict_on_a_classifier():
    right, device = {choice.Asked(0, "top1", "target"): np.ones(1)}, {"model": "Phone", "virtual": False}
    (row,) = verdicts.compared(right, right, device, is_example=False, is_sequence=False, are_identical=False)
    assert row["verdict"] == "inconclusive"


@pytest.mark.parametrize("shape", [(11, 11, 1), (37, 300, 3), (290, 1100, 3), (64, 25, 4)])
@pytest.mark.parametrize(("noise", "gain"), [(0.001, 1), (0.3, 1), (0.05, 0.03), (0.05, 300)])
def test_ssim_and_flip_are_those_of_scikit_image_and_flip_evaluator(shape, noise, gain):
    """The widest picture takes several bands, and the brightest needs float64."""
    height, width, channels = shape
    photograph = np.tile(astronaut() / 255, (1, 3, 2))[:height, 150 : 150 + width, :channels]
    right = (gain * photograph).astype("f4")
    given = right + np.random.default_rng(0).normal(0, noise, shape).astype("f4")
    levels, window = Levels(0, 1), {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    theirs = structural_similarity(
        right.astype("f8"), given.astype("f8"), data_range=1, channel_axis=2, **window
    )
    assert ssim(given[None], right[None], levels) == pytest.approx(theirs, abs=2e-5)
    shown = [
        np.repeat(one.clip(0, 1), 3 // min(channels, 3), axis=2)[..., :3].copy() for one in (right, given)
    ]
    theirs = flip_evaluator.evaluate(*shown, "LDR", applyMagma=False)[1]
    assert flips([given[None], right[None]], [(0, 1), (1, 1)], levels) == [pytest.approx(theirs, abs=1e-4), 0]
