"""Labels for images: the page in a real browser, and the tables and folders that users make themselves."""

import csv
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from samples import TINY, cli, cli_json, draw_photos, picture, refusal, save

import nudg

CLASSES = ("<img src=x onerror=alert(1)>", '=tässe, "big"', "pot")
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A fine-tuned model."""
    root = tmp_path_factory.mktemp("labelling")
    nudg.train(draw_photos(root / "photos", ("lab", "shop"), CLASSES), out=root / "run", **TINY)
    return root / "run"


def new_site(folder="site", seed=7):
    """Each class has the tint that the next one had in training."""
    files = {
        save(
            picture([seed, index], (index + 1) % 3, tint=110, spread=60), Path(folder, f"{index:02d}.png")
        ): index % 3
        for index in range(45)
    }
    return {str(file): CLASSES[kind] for file, kind in files.items()}


def accuracy(model, truth):
    return np.mean([each.label == truth[each.path] for each in nudg.load(model).predict([*truth])])


def table(file, rows, header=("path", "label"), **dialect):
    Path(file).parent.mkdir(exist_ok=True)
    with Path(file).open("w", newline="", encoding="utf-8") as out:
        csv.writer(out, **dialect).writerows([header, *rows])
    return file


@contextmanager
def browsing():
    """A page that must fetch nothing, and raise no error or dialog."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(offline=True), []
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or events.append(request),
        )
        for kind in ("pageerror", "dialog", "console"):
            page.on(kind, lambda event: events.append(event))
        yield page
        assert not events
        browser.close()


def saved(page, file):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.suggested_filename == "labels.csv"
    download.value.save_as(file)
    return file


def answer(page, text):
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


@needs_browser
def test_from_the_keyboard_to_a_mended_model(run):
    truth = new_site()
    picks = cli_json("monitor", run, "site", "--out", "new.html")["to_label"]
    with browsing() as page:
        page.goto(Path("new.html").resolve().as_uri())
        assert sorted(page.locator("#choices b").all_text_contents()) == sorted(CLASSES)
        assert page.locator("#choices img").count() == 9
        assert page.locator("#large img").bounding_box()["height"] > 400
        page.keyboard.press("Enter")
        assert page.locator("#status").inner_text() == "20 to go."
        page.keyboard.press("?")
        answer(page, "a slip")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Escape")
        for name in picks[1:10]:
            page.keyboard.press(str(1 + page.locator("#choices b").all_text_contents().index(truth[name])))
        page.reload()
        assert page.locator("#status").inner_text() == "10 to go."
        for name in picks[10:]:
            answer(page, truth[name][:3].upper())
        assert page.locator("#picks b").all_text_contents() == ["cannot tell", *map(truth.get, picks[1:])]
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        labels = saved(page, Path("downloads/labels.csv"))

        found = cli_json("monitor", run, "site", "--labels", labels, "--to-label", 3, "--out", "new.html")
        assert found["measured"]["mean"] == accuracy(run, {name: truth[name] for name in picks[1:]})
        adapted = cli_json("adapt", run, "site", "--labels", labels, "--out", "new")
        assert (adapted["labels"], adapted["new_classes"]) == (19, [])
        later = new_site("later", 8)
        assert accuracy(run, later) < 0.4 < 0.8 < accuracy("new", later)

        # The next page's table has the earlier labels too, and here a new class.
        page.reload()
        page.locator("#picks figure").first.click()
        answer(page, "-</script>vase")
        page.keyboard.press("Enter")
        for place in (1, 2):
            page.locator("#picks figure").nth(place).click()
            answer(page, "vase")
        again = cli_json("adapt", run, "site", "--labels", saved(page, labels), "--out", "new")
        assert (again["labels"], again["new_classes"]) == (22, ["-</script>vase"])

        # Other images under the same names do not inherit the labels, and examples outlast an adaptation.
        new_site(seed=9)
        cli("monitor", "new", "site", "--to-label", 45, "--out", "new.html")
        page.reload()
        assert (page.locator("#picks .done").count(), page.locator("#choices img").count()) == (0, 9)


@needs_browser
def test_three_hundred_classes_that_are_numbers():
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 16)).repeat(3, 0) + random.normal(size=(900, 16)) / 3
    np.savez("data.npz", features=features, labels=np.arange(900) // 3)
    nudg.train("data.npz", method="erm", steps=2, out="run")
    np.savez("site.npz", features=features[::9] + 1)
    cli("monitor", "run", "site.npz", "--to-label", 3, "--out", "new.html")
    with browsing() as page:
        page.goto(Path("new.html").resolve().as_uri())
        assert page.locator("#choices li").count() == 9
        for name in ("2", "29", "299"):
            page.keyboard.type(name)
            page.keyboard.press("Enter")
        assert page.locator("#picks b").all_text_contents() == ["2", "29", "299"]
        assert cli_json("monitor", "run", "site.npz", "--labels", saved(page, "labels.csv"))["labelled"] == 3


@needs_browser
def test_the_saved_table_keeps_the_subjects(run):
    rows = [(*row, f"=p{place // 7}") for place, row in enumerate([*new_site().items()][:21])]
    given = table("given.csv", rows, ("path", "label", "patient"))
    cli("monitor", run, "site", "--labels", given, "--out", "new.html")
    with browsing() as page:
        page.goto(Path("new.html").resolve().as_uri())
        page.keyboard.press("1")
        labels = saved(page, "labels.csv")
    labelled = nudg.load(run).monitor("site", labels=labels)._site.labelled
    assert sorted(np.unique(labelled.subjects, return_counts=True)[1]) == [1, 7, 7, 7]
    assert {subject for _, subject in labelled.by_input.values()} == {"", "=p0", "=p1", "=p2"}


def test_every_way_to_give_labels_measures_the_same(run):
    truth = new_site()
    # Some are given the model's own answer, so that a label on the wrong image would show.
    said = {each.path: each.label for each in nudg.load(run).predict("site")}
    given = {name: (said if place % 4 else truth)[name] for place, name in enumerate([*truth][:21])}
    expected = np.mean([said[name] == label for name, label in given.items()])
    for name, label in given.items():
        Path("sorted", label).mkdir(parents=True, exist_ok=True)
        shutil.copy(name, Path("sorted", label))
    rows = [(Path(name), label) for name, label in given.items()]
    for words in (
        ["sorted"],
        [table("desk/printed.csv", [*rows, ("site/44.png", ""), ("site/gone.png", "pot")])],
        [
            table(
                "desk/ids.csv",
                [(int(file.stem), label.upper()) for file, label in rows],
                ("Image ID", "Class"),
                delimiter=";",
            )
        ],
        [
            table(
                "desk/moved.tsv",
                [(f"D:\\photos\\site\\{file.name}", label) for file, label in rows],
                delimiter="\t",
            )
        ],
        [
            table("desk/own.csv", [(*row, "x") for row in rows], ("file", "truth", "label")),
            "--label-column",
            "truth",
        ],
    ):
        found = cli_json("monitor", run, "site", "--labels", *words)
        assert (found["labelled"], found["measured"]["mean"]) == (21, expected)
    archive = shutil.make_archive("site", "zip", "site")
    assert nudg.load(run).monitor(archive, labels="desk/ids.csv").measured["mean"] == expected

    patients = table(
        "patients.csv",
        [(*row, place // 7) for place, row in enumerate(rows)],
        ("path", "label", "patient_id"),
    )
    few, many = (
        cli_json("monitor", run, "site", "--labels", patients, *flags)["measured"]
        for flags in ([], ["--subject-column", "none"])
    )
    assert few["mean"] == many["mean"] == expected
    assert few["low"] <= many["low"]

    new_site("next_week", 8)
    assert "No row of" in refusal("monitor", run, "next_week", "--labels", "desk/printed.csv")
    assert "inside the data folder" in refusal(
        "adapt", run, "site", "--labels", "sorted", "--out", "sorted/new"
    )
