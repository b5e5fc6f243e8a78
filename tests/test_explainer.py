import io
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from known import FILES, PORTRAITS, SIZE, distance, gaussian_prior, grey, halves, pixels
from PIL import Image

import xaidiff
from xaidiff import InputError, Result
from xaidiff.results import examples_of
from xaidiff.utils.words import for_visitors
from xaidiff.viz.animation import animation

TOP = {"top": True}
KINDS = ("original", "counterfactual", "affirmative", "adversarial")


def test_predict_is_the_linear_models_probability(toy):
    expected = torch.tensor(24 * 100 / 255 - 12).sigmoid().item()
    assert toy.predict(grey(100)) == pytest.approx({"top": expected, "bottom": expected}, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"method": "paper", "steps": 100, "lam": 1}])
def test_every_metric_describes_the_saved_png(toy, tmp_path, options):
    result = toy.explain(grey(), target=TOP, **options)
    record = json.loads((result.save(tmp_path) / "result.json").read_text())
    assert record["format"] == 4
    for kind in KINDS:
        path, aims_at_target = tmp_path / f"{kind}.png", kind in ("counterfactual", "adversarial")
        p = toy.predict(path)["top"]
        assert record[kind]["validity"] == pytest.approx(p if aims_at_target else 1 - p, abs=1e-6)
        assert record[kind]["closeness"] == pytest.approx(distance(Image.open(path), grey()))
        assert record[kind]["valid"] is True
        assert record[kind]["labelled_as"] == ("target" if aims_at_target else "original")
    apart = distance(result.affirmative.image, result.counterfactual.image)
    assert result.affirmative.closeness_to_counterfactual == pytest.approx(apart)
    assert result.original.verdict is None


def test_a_seed_repeats_its_result_whatever_the_callers_state(toy):
    first = toy.explain(grey(), target=TOP, seed=np.int64(3))
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert toy.explain(grey(), target=TOP, seed=3) == first
    assert torch.equal(state, torch.get_rng_state())
    assert toy.explain(grey(), target=TOP, seed=4).counterfactual != first.counterfactual


def test_a_sweep_and_generations_match_single_explanations(toy):
    single = toy.explain(grey(), target=TOP, lam=0.7, seed=1).counterfactual.image
    swept = toy.sweep(grey(), target=TOP, lams=[0.1, 0.7], seed=1)
    varied = toy.generations(grey(), target=TOP, seeds=[0, 1], lam=0.7)
    assert [result.settings.lam for result in swept] == [0.1, 0.7]
    assert distance(swept[1].counterfactual.image, single) < 0.01
    assert distance(varied[1].counterfactual.image, single) < 0.01


def test_a_partly_met_target_is_explained_in_both_directions(toy):
    result = toy.explain(grey(), target={"top": True, "bottom": False})
    assert result.counterfactual.valid and result.affirmative.valid
    assert toy.explain(grey(160), target={"top": False, "bottom": False}).counterfactual.valid


def test_a_failed_search_says_so(toy):
    early = toy.explain(grey(), target=TOP, lam=0).counterfactual
    assert early.verdict.reason == "Not yet: at this λ the classifier does not say “top: yes”."
    bottom = Image.new("L", (SIZE, SIZE))
    bottom.paste(255, (0, SIZE // 2, SIZE, SIZE))
    failed = toy.explain(grey(), target=TOP, mask=bottom).counterfactual
    assert (failed.valid, failed.labelled_as, failed.verdict.genuine) == (False, "original", False)
    assert failed.verdict.reason == "Search failed: the classifier does not say “top: yes”."


def test_without_closeness_the_image_drifts_and_is_valid(toy):
    result = toy.explain(grey(), target=TOP, ablations=True)
    assert result.without_closeness.valid
    assert result.without_closeness.closeness > 1.5 * result.counterfactual.closeness


def test_without_validity_the_image_is_drawn_anew_and_owes_nothing_to_the_target(toy):
    """With the paper's sampler: the fast one has nothing to do at λ = 0."""
    top, bottom = (
        toy.explain(grey(), target=label, ablations=True, method="paper", steps=100, lam=1)
        for label in toy.labels
    )
    assert top.counterfactual.image != bottom.counterfactual.image
    assert top.without_validity.image == bottom.without_validity.image
    assert top.without_validity.closeness > 1
    assert top.without_validity.validity < top.counterfactual.validity


def test_l2_closeness_is_the_root_mean_square(toy):
    found = toy.explain(grey(), target=TOP, distance="l2").counterfactual
    assert found.closeness == pytest.approx(np.sqrt(((pixels(found.image) - 100) ** 2).mean()))


@pytest.mark.parametrize("options", [{}, {"method": "paper", "steps": 50, "lam": 1}])
def test_locked_pixels_stay_identical(toy, options):
    free = np.zeros((16, 16), bool)
    free[:8, 2:14] = True
    result = toy.explain(grey(), target=TOP, mask=free, ablations=True, **options)
    assert result.counterfactual.valid
    for example in examples_of(result).values():
        assert (pixels(example.image)[~free] == 100).all()


def test_a_region_without_a_counterfactual_is_reported(toy):
    over_photo = np.zeros((40, 50), np.uint8)
    over_photo[30:] = 255
    result = toy.explain(grey().resize((50, 40)), target=TOP, mask=over_photo)
    assert not result.counterfactual.valid
    assert result.notes[-1] == "No counterfactual was found within the region that may change."


def test_progress_rises_to_one_and_can_cancel(toy):
    seen = []
    toy.sweep(grey(), target=TOP, on_progress=seen.append)
    fractions = [progress.fraction for progress in seen]
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert seen[0].stage == "counterfactual" and seen[0].image.size == (16, 16)
    with pytest.raises(ZeroDivisionError):
        toy.explain(grey(), target=TOP, on_progress=lambda _: 1 / 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": {"top": False}}, "already meets the target"),
        ({"lam": 1.01}, "from 0 to 1"),
        ({"lam": float("nan")}, "from 0 to 1"),
        ({"lam": "0.3"}, "from 0 to 1"),
        ({"seed": -1}, "seed"),
        ({"method": "slow"}, "Unknown method"),
        ({"steps": 1001}, "steps"),
        ({"distance": "l3"}, "Unknown distance"),
        ({"mask": np.ones((5, 7), bool)}, "The mask is 7x5"),
        ({"mask": np.zeros((16, 16), bool)}, "lets nothing change"),
        ({"face": 0}, "counts from 1"),
    ],
)
def test_bad_options_name_their_cause(toy, options, cause):
    with pytest.raises(InputError, match=cause):
        toy.explain(grey(), **{"target": TOP} | options)


def test_a_result_comes_back_whole(toy, tmp_path):
    result = toy.explain(grey(), target=TOP, ablations=True, mask=np.ones((16, 16), bool))
    assert Result.load(result.save(tmp_path)) == result


def test_a_note_keeps_its_code_and_spares_visitors_its_advice(toy, tmp_path):
    network = torch.nn.Sequential(halves(), torch.nn.Hardtanh(-1, -0.5))
    classifier = xaidiff.Classifier(network, labels=toy.labels, multilabel=True, size=SIZE)
    result = xaidiff.Explainer(classifier=classifier, prior=toy.prior).explain(grey(), target=TOP)
    for each in (result, Result.load(result.save(tmp_path)), pickle.loads(pickle.dumps(result))):
        assert each.notes[-1].code == "not_found" and "xaidiff fit" in each.notes[-1]
        assert for_visitors(each.notes[-1]) == "No counterfactual was found."


def test_a_label_that_cannot_be_held_gets_a_note_at_the_lambdas_where_it_moves(toy):
    network = halves()
    network[1].weight.data[1] = network[1].weight.data[0]
    classifier = xaidiff.Classifier(network, labels=toy.labels, multilabel=True, size=SIZE)
    explainer = xaidiff.Explainer(classifier=classifier, prior=toy.prior)
    early, late = explainer.sweep(grey(), target=TOP, lams=[0.1, 0.3])
    assert early.notes == () and late.notes[-1].code == "labels_moved"


def test_a_stored_result_of_format_1_opens_whole(tmp_path):
    stored = json.loads((FILES / "format-1" / "result" / "result.json").read_text())
    Result.load(FILES / "format-1" / "result").save(tmp_path)
    again = json.loads((tmp_path / "result.json").read_text())
    for kind in KINDS[1:]:
        rise, verdict = again[kind].pop("fidelity_rise"), again[kind]["verdict"]
        assert rise == stored[kind]["fidelity"] - stored["original"]["fidelity"]
        assert (verdict.pop("kind") == "genuine") == verdict["genuine"]
        assert (verdict.pop("survived") is not None) == (" of 5" in verdict["reason"])
        assert again[kind] == stored[kind]
    assert (again["settings"], again["notes"]) == (stored["settings"], stored["notes"])


def test_a_result_from_a_later_release_asks_for_an_upgrade(tmp_path):
    shutil.copytree(FILES / "format-1" / "result", tmp_path, dirs_exist_ok=True)
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade xaidiff"):
        Result.load(tmp_path)


def test_every_public_name_resolves():
    named = [name for name in xaidiff.__all__ if name != "FACE_FEATURES"]
    assert [getattr(xaidiff, name).__name__ for name in named] == named
    assert {"smile", "open_mouth", "eyeglasses", "beard", "bangs", "masculine"} < {
        *xaidiff.FACE_FEATURES
    }
    assert issubclass(InputError, ValueError)


class Sharpness(torch.nn.Module):
    """Finite on every photo, and infinite on a plain picture."""

    def forward(self, x):
        return 5 * (x.diff(dim=3).square().mean((1, 2, 3)) / 0.001).log()[:, None]


def test_an_infinite_answer_to_a_picture_of_ours_does_not_end_the_run():
    classifier = xaidiff.Classifier(Sharpness(), labels=["sharp"], size=16)
    explainer = xaidiff.Explainer(classifier=classifier, prior=gaussian_prior(), device="cpu")
    photo = np.random.default_rng(0).integers(100, 140, (16, 16, 3), dtype="u1")
    result = explainer.explain(photo, target={"sharp": False})
    assert result.adversarial.valid and not any("gradient" in note for note in result.notes)
    assert explainer.predict(grey()) == {"sharp": 0}


def test_a_grey_classifier_leaves_a_grey_photo_grey(faces):
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64 * 64, 1))
    module[1].weight.data.zero_().view(64, 64)[20:30, 20:44] = 0.1
    module[1].bias.data.fill_(-20)
    classifier = xaidiff.Classifier(module, labels=["light"], size=64, channels=1)
    explainer = xaidiff.Explainer(classifier=classifier, prior=faces.prior, device="cpu")
    photo = faces.frame(PORTRAITS[0]).image.convert("L")
    result = explainer.explain(photo, target="light", steps=3)
    for example in (result.counterfactual, result.affirmative, result.adversarial):
        assert example.valid
        assert (
            np.ptp(pixels(example.image), 2).max() == np.ptp(pixels(example.enlarged), 2).max() == 0
        )


def test_an_option_of_the_wrong_call_is_named(toy):
    with pytest.raises(InputError, match=r"sweep takes a list, such as lams=\[0\.5\]"):
        toy.sweep(grey(), lam=0.5)
    with pytest.raises(InputError, match=r"seeds=\[3\]"):
        toy.generations(grey(), seed=3)
    with pytest.raises(InputError, match="no option 'step'"):
        toy.sweep(grey(), step=3)


def test_a_picture_that_is_not_square_keeps_its_proportions():
    result = Result.load(FILES / "0.5.0" / "result")  # 24 pixels wide and 16 high
    frame = np.asarray(Image.open(io.BytesIO(animation([result]))).convert("L"))[-256:]
    assert (frame < 255).any(1).sum() == 171 and (frame < 255).any(0).all()
    (figure := result.figure()).draw_without_rendering()
    for box in (axes.get_window_extent() for axes in figure.axes):
        assert box.width / box.height == pytest.approx(1.5, abs=0.01)
