import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from samples import (
    TINY,
    assert_same_weights,
    catalog_of,
    cli,
    cli_json,
    draw_photos,
    picture,
    refusal,
    save,
    stopped_at,
    write_manifest,
)

import nudg
from nudg.data.images.views import render
from nudg.models.backbones.backbone import unit_images
from nudg.studies.distill import lessons, student
from nudg.studies.distill.images import read_images

SMALL = {"backbone": "small-cnn", "image_size": 16, "device": "cpu", "time_limit": 0}
FLAGS = [word for name, value in SMALL.items() for word in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture(scope="module")
def teacher(photos, tmp_path_factory):
    settings = TINY | {"tune": "adapter", "image_size": 24, "steps": 5}
    return nudg.train(photos, target="yard", out=tmp_path_factory.mktemp("teacher"), **settings).model


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr(student.Student, "_most_steps", lambda _: 24)


@pytest.fixture
def site():
    """Without class folders."""
    for index in range(45):
        save(picture([7, index], index % 3, 20), Path(f"site/{index}.png"))
    return Path("site")


def labels(model, images):
    return np.array([each.label for each in nudg.load(model).predict(images)])


def test_a_student_is_an_ordinary_model_that_answers_as_its_teacher(teacher, photos, site, monkeypatch):
    monkeypatch.setattr(student.Student, "_most_steps", lambda _: 120)
    before = {file: file.read_bytes() for file in teacher.iterdir()}
    shutil.copytree(teacher, "alone")
    made = cli_json("distill", "alone", photos, site, "--out", "small", *FLAGS)
    assert {file: Path("alone", file.name).read_bytes() for file in before} == before
    assert set(made["domains"]) == {"photos/lab", "photos/shop", "photos/yard", "site"}
    assert (made["images"] + made["held_back"], made["views"]) == (108 + 45, 2 * made["images"])
    assert {file.name for file in Path("small").glob("[!.]*")} == {"distillation.json", "model", "seen.npz"}
    fresh = [picture([8, index], index % 3, 10) for index in range(60)]
    assert np.mean(labels("small", fresh) == labels(teacher, fresh)) > 0.7
    assert "for the sites of these images" in Path("small/model/README.md").read_text()
    assert "a student" in cli_json("monitor", "small", site)["reason"]
    assert onnxruntime.InferenceSession(cli_json("export", "small")["file"]).get_inputs()[0].shape[2] == 16
    assert cli_json("adapt", "small", site, "--class-shares", "same")["model"]


def test_the_agreement_is_that_of_predictions_on_images_that_never_trained(teacher, site, monkeypatch):
    for index in range(45, 140):  # Between two classes, where the models will differ.
        save(picture([7, index], tint=8), site / f"{index}.png")
    for file in [*site.iterdir()]:
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    seen = []
    monkeypatch.setattr(lessons.Lessons, "save", lambda own, _: seen.append(own))
    made, catalog = nudg.distill(teacher, site, **SMALL), read_images([site], None, None)
    held, taught = (seen[0].rows[seen[0].is_held_back == side] for side in (True, False))
    assert not set(catalog.digests[held]) & set(catalog.digests[taught])
    files = [*map(catalog.fetch, held)]
    assert 1 > made.agreement == pytest.approx(np.mean(labels(made.model, files) == labels(teacher, files)))
    assert made.domains == {"site": made.interval | {"images": len(files)}}


def test_each_lesson_has_the_teachers_answer_for_the_very_view_that_the_student_sees(teacher, photos):
    catalog, model = read_images([photos], None, None), nudg.load(teacher)
    given = lessons.ask_teacher(nudg.load(teacher), catalog, 0, np.inf)
    assert set(given.views) == {0, 1, 2}
    for number in range(3):
        rows, view = given.rows[given.views == number], lessons.numbered_view(model.view, number)
        expected = model(unit_images(torch.from_numpy(np.stack([*render(catalog, rows, view)]))))
        np.testing.assert_allclose(given.logits[given.views == number], expected.detach(), atol=2e-3)


def test_a_subjects_images_stay_on_one_side(teacher, photos):
    table = write_manifest(photos, Path("all.csv"), patient_id=lambda domain, _, index: f"{domain}{index}")
    given = lessons.ask_teacher(nudg.load(teacher), read_images([table], None, None), 0, np.inf)
    subjects = catalog_of(table).table["subject"].to_numpy()[given.rows]
    assert given.is_held_back.any()
    assert not set(subjects[given.is_held_back]) & set(subjects[~given.is_held_back])


def test_it_resumes_to_the_same_weights_and_refuses_another_course(teacher, photos, site):
    whole = nudg.distill(teacher, photos, out="whole", **SMALL)
    with stopped_at(20):
        nudg.distill(teacher, photos, out="broken", **SMALL)
    assert "another set of images" in refusal("distill", teacher, photos, site, "--out", "broken", *FLAGS)
    assert "Resuming from step 21" in cli("distill", teacher, photos, "--out", "broken", *FLAGS).stderr
    assert_same_weights("whole", "broken")
    written = Path("whole/model/model.safetensors").stat().st_mtime_ns
    assert nudg.distill(teacher, photos, out="whole", **SMALL) == whole
    assert Path("whole/model/model.safetensors").stat().st_mtime_ns == written
    shutil.rmtree(whole.model)
    assert "has no model" in refusal("distill", teacher, photos, "--out", "whole", *FLAGS)


def test_without_time_it_takes_the_least_that_gives_a_model_and_says_so(teacher, photos):
    made = nudg.distill(teacher, photos, **SMALL | {"time_limit": 1e-6})
    assert (made.steps, made.images, made.views) == (student.FEWEST_STEPS, 25, 0)
    assert f"no time or room for {108 - 25 - made.held_back} of the 108" in repr(made)


def test_a_class_that_it_was_not_taught_is_named(teacher):
    cups = draw_photos(Path("cups"), ["lab"], ["cup"], count=60)
    assert "hardly any image mug, pot" in repr(nudg.distill(teacher, cups, **SMALL))


def test_no_accuracy_counts_the_images_that_taught_it(teacher, photos):
    made = nudg.distill(teacher, photos, **SMALL)
    scored = cli_json("evaluate", made.model, photos, "--target", "yard")
    assert scored["images"] == made.domains["yard"]["images"]


def test_mistakes_are_refused_before_any_work(teacher, photos, site):
    assert "at least 50" in refusal("distill", teacher, site, *FLAGS)
    assert "no file or folder" in refusal("distill", teacher, photos, "absent", *FLAGS)
    assert "inside the data folder" in refusal("distill", teacher, site, "--out", "site/small")
    assert "stays as it is" in refusal("distill", teacher, photos, "--out", teacher.parent)
    assert "other files" in refusal("distill", teacher, photos, "--out", site)
    assert "time_limit" in refusal("distill", teacher, photos, "--time-limit", -1)
    assert not Path("runs").exists()
    with pytest.raises(ValueError, match="from files"):
        nudg.distill(teacher, [picture(0)])


def test_a_table_needs_no_labels_to_give_domains_and_subjects(photos):
    files = sorted(photos.glob("*/*/*.png"))
    rows = [f"{file},{file.parts[-3]},P{file.parts[-3]}{file.stem}" for file in files]
    rows[5] = rows[5].replace(",lab,", ",Lab,")
    Path("site.csv").write_text("\n".join(["path,domain,patient_id", *rows]))
    for places in ([Path("site.csv")], [photos, Path("site.csv")]):
        table = read_images(places, None, None).table
        assert (table["domain"].nunique(), table["cluster"].nunique(), len(table)) == (3, 36, 108)


def test_masks_do_not_teach_and_a_large_scene_is_never_held_back(teacher, site):
    for index in range(60):
        shutil.copy(site / "0.png", site / f"frame{index}.png")
    for index in range(45, 60):
        save(picture([7, index]), site / f"{index}.png")
        save(picture([9, index]).convert("1"), site / f"{index}_mask.png")
    catalog = read_images([site], None, None)
    given = lessons.ask_teacher(nudg.load(teacher), catalog, 0, np.inf)
    assert len(catalog) == 120
    assert not catalog.table["path"].iloc[given.rows[given.is_held_back]].str.contains("frame").any()


def test_the_column_of_subjects_can_be_named_or_passed_over(photos):
    files = sorted(photos.glob("*/*/*.png"))
    rows = [f"{file},{file.parts[-3]}{file.stem},P{file.stem}" for file in files]
    Path("site.csv").write_text("\n".join(["path,coil,patient_id", *rows]))
    tables = (read_images([Path("site.csv")], None, None, column).table for column in (None, "coil", "none"))
    assert [table["cluster"].nunique() for table in tables] == [12, 36, 108]


def test_sites_of_one_name_are_told_apart_without_the_rest_of_their_paths():
    for index in range(60):
        save(picture([7, index]), Path("ab"[index % 2], "images", f"{index}.png"))
    table = read_images([Path("a/images"), Path("b/images")], None, None).table
    assert set(table["domain"]) == {"a/images", "b/images"}
