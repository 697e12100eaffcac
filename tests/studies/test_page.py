import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from samples import TINY, cli_json, draw_photos

import nudg

DOMAIN, LABEL = "<img src=x onerror=alert(1)>", "<script>$\\frac$"


pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")


@contextmanager
def opened(path):
    """The page, once it is known to fetch nothing, to run nothing, and to fit wide and narrow screens."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.resolve().as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.locator("script, img:not([src^='data:'])").count() == 0
        for width in (1300, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        yield page
        browser.close()


def test_the_comparisons_page():
    data = draw_photos(Path("data"), (DOMAIN, "$\\oops$", "third"), (LABEL, "mug"), count=6)
    (data / "third/mug/00.png").rename(data / "third" / LABEL / "misfiled.png")  # So that one is confused.
    comparison = nudg.compare(data, methods="erm,swad", trials=2, workers=0, **TINY | {"steps": 9})
    with opened(comparison.report) as page:
        assert {DOMAIN, LABEL} <= set(page.locator("th, td").all_text_contents())
        sections = {
            "Paired differences",
            "Accuracy by domain",
            "Training curves",
            "Singular-value spectra",
            "Confusions",
        }
        assert sections <= set(page.locator("h3").all_text_contents())
        assert page.locator("td").nth(1).inner_text().startswith(f"{100 * comparison.rows[0]['mean']:.1f} ±")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10


def test_the_page_of_mistakes_shows_wrongly_labelled_images_first():
    data = draw_photos(Path("data"), (DOMAIN, "other"), (LABEL, "mug"), count=8)
    nudg.train(data, target=DOMAIN, out="run", **TINY | {"steps": 41})
    for name in ("01.png", "02.png"):
        (data / DOMAIN / "mug" / name).rename(data / DOMAIN / LABEL / f"misfiled {name}")
    figures = cli_json("evaluate", "run", data, "--out", "pages")

    mistakes = figures["mistakes"]
    assert sorted(Path(each["path"]).name for each in mistakes) == ["misfiled 01.png", "misfiled 02.png"]
    assert mistakes[0]["confidence"] >= mistakes[1]["confidence"]
    with opened(Path("pages/evaluation.html")) as page:
        assert page.locator("figcaption b").all_text_contents() == [LABEL, "mug"] * 2
        assert page.locator("figure img").first.get_attribute("alt") == mistakes[0]["path"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [16, 16]
        assert "12 of the 32 images are left out" in page.locator(".alert").first.inner_text()
