import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, cli, cli_json, draw_photos, refusal

import nudg
from nudg.inputs.image_inputs import ImageInputs
from nudg.studies import probing
from nudg.studies.simulations.plane import population_error
from nudg.studies.simulations.world import accuracy, draw_signals, spectrum_factor


@pytest.mark.parametrize("slope", [0, 0.4, 1])
def test_the_closed_form_of_the_plane(slope):
    normal = np.array([2, 2 * slope])
    assert (population_error(normal, 0.2), population_error(normal, -0.2)) == pytest.approx(
        (0.15 * slope, 0.35 * slope)
    )


@pytest.mark.parametrize("normal", [(1, 0.4), (1, 3), (1, -0.5), (-1, 2), (-2, -1)])
def test_the_closed_form_holds_for_any_boundary(normal):
    points = draw_signals(200_000, 1, 2, 0.2, np.random.default_rng(0))
    assert 1 - accuracy(points, torch.tensor(normal).double()) == pytest.approx(
        population_error(np.array(normal), 0.2), abs=0.004
    )


def test_the_small_factor_gives_the_norm_of_all_the_features():
    signals, featurizer = draw_signals(100, 2, 5, 0.3, np.random.default_rng(0)), torch.randn(5, 5).double()
    points = signals * torch.randn(100, 1).sign()
    torch.testing.assert_close(
        nudg.nuclear_norm(spectrum_factor(signals) @ featurizer),
        torch.linalg.svdvals(points @ featurizer).sum() / 10,
    )


def test_on_the_plane_nu_helps_at_the_budget_and_stops_later():
    found = cli_json("simulate", "plane", "--out", "out")
    plain, penalised = found["rows"]
    assert found["ood_gain"]["low"] > 0
    assert penalised["ood_accuracy"] - plain["ood_accuracy"] == pytest.approx(
        found["ood_gain"]["mean"], abs=0.002
    )
    assert plain["id_accuracy"] == pytest.approx(plain["id_closed_form"], abs=0.003)
    assert all(Image.open(path).width > 500 for path in found["pictures"])
    late = cli_json("simulate", "plane", "--steps", 2 * found["stops_helping_at"], "--horizon", 1)["rows"]
    assert late[1]["ood_accuracy"] < late[0]["ood_accuracy"]


def test_the_diagonal_model():
    plain, penalised = cli_json("simulate", "plane", "--model", "diagonal", "--horizon", 1)["rows"]
    assert penalised["ood_accuracy"] > plain["ood_accuracy"] + 0.03


def test_the_theorem_at_its_defaults():
    rows = {row["method"]: row for row in cli_json("simulate", "theorem")["rows"]}
    assert [row["id_accuracy"] for row in rows.values()] == [1] * 4
    assert (
        max(rows["erm"]["ood_accuracy"], rows["erm-l2"]["ood_accuracy"])
        < rows["erm-l2"]["ood_bound"]
        == pytest.approx(0.0074, abs=1e-4)
    )
    assert min(rows["erm-rank"]["ood_accuracy"], rows["erm-nu"]["ood_accuracy"]) > 0.99
    assert 0 < rows["erm-l2"]["spurious_weight"] < rows["erm-l2"]["invariant_weight"]


def test_outside_its_conditions_the_theorem_says_so():
    result = cli("simulate", "theorem", "--r", 9, "--d", 20, "--steps", 5)
    assert "3/√r is 1" in result.stderr
    assert "r/γ² + r is 53.4" in result.stderr
    assert "at most" not in result.stdout
    assert "gamma cannot be" in refusal("simulate", "plane", "--gamma", 0.7)


@pytest.fixture
def swapped():
    """The target's classes have one another's looks, so the features suffice and the head is wrong."""
    root = draw_photos(Path("data"), count=20)
    for old, new in (("cup", "was-cup"), ("mug", "cup"), ("pot", "mug"), ("was-cup", "pot")):
        (root / "yard" / old).rename(root / "yard" / new)
    for index in range(6):
        shutil.copy(root / f"yard/cup/{index:02d}.png", root / f"yard/cup/copy-{index}.png")
        shutil.copy(root / f"lab/mug/{index:02d}.png", root / f"yard/mug/leak-{index}.png")
    nudg.train(root, method="erm", target="yard", out="run", **TINY)
    return root


def test_the_probe_blames_the_head_and_no_arm_trains_on_what_scores_it(swapped):
    learned, augmented = set(), ImageInputs._augmented

    def spy(self, rows, *others):
        learned.update(self._catalog.digests[rows])
        return augmented(self, rows, *others)

    with (
        mock.patch.object(ImageInputs, "_augmented", spy),
        mock.patch.object(probing, "_new_head_accuracy", wraps=probing._new_head_accuracy) as linear,
        mock.patch.object(probing, "run_training", wraps=probing.run_training) as training,
    ):
        found = cli_json("probe", "run")
    assert found["erm"] < 0.2 < 0.8 < found["linear"]
    assert "the head is at fault" in found["meaning"]
    assert Image.open(found["chart"]).format == "PNG"

    assert cli_json("report", "run/probe")["rows"] == []

    digests, splits = training.call_args.args[1].digests, training.call_args.kwargs["splits"]
    fitted, tuned, scored = (set(digests[answers.rows]) for answers in linear.call_args.args)
    assert scored == set(digests[splits.target["yard"]])
    assert learned & fitted
    for used in (
        np.load("run/seen.npz")["digests"],
        fitted | tuned,
        learned,
        digests[splits.validation["yard"]],
    ):
        assert not scored & set(used)


def test_a_probe_needs_a_target(photos):
    nudg.train(photos, out="run", **TINY | {"steps": 4})
    assert "Train one with --target" in refusal("probe", "run")
