import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from samples import TINY, draw_photos

import nudg

DOMAIN, LABEL = "<img src=x onerror=alert(1)>", "<script>$\\frac$"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_page_in_a_browser_wide_and_narrow():
    data = draw_photos(Path("data"), (DOMAIN, "$\\oops$", "third"), (LABEL, "mug"), count=6)
    comparison = nudg.compare(data, methods="erm,swad", trials=2, workers=0, **TINY | {"steps": 9})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(comparison.report.resolve().as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.locator("script, img:not([src^='data:'])").count() == 0
        assert {DOMAIN, LABEL} <= set(page.locator("th").all_text_contents())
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
        for width in (1300, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
