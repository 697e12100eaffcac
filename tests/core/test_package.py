import doctest
import importlib
import re
import subprocess
import sys

import pytest
from samples import PROJECT

import nudg
from nudg.base import escaping
from nudg.methods.registry import load_methods
from nudg.settings import NOT_FOR_USERS, RunSettings


def test_help_imports_no_torch():
    script = "import sys, nudg.cli.app as cli\ntry: cli.main()\nfinally: print('torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    )
    assert "predict" in done.stdout
    assert done.stdout.split()[-1] == "False"


def test_every_public_name_is_documented():
    manual = (PROJECT / "docs/python.md").read_text()
    for name in nudg.__all__:
        assert getattr(nudg, name).__doc__
        assert f"nudg.{name}" in manual


@pytest.mark.parametrize("module", ["nuclear", "averaging.swad", "base.seeds", "methods.names"])
def test_docstring_examples(module):
    results = doctest.testmod(importlib.import_module(f"nudg.{module}"))
    assert results.attempted
    assert not results.failed


def test_the_manual_has_every_setting_and_method():
    settings, methods = ((PROJECT / "docs" / page).read_text() for page in ("settings.md", "methods.md"))
    assert [name for name in RunSettings.fields().keys() - NOT_FOR_USERS if f"`{name}`" not in settings] == []
    for name, method in load_methods().items():
        row = re.search(rf"^\| `{name}` .*", methods, re.MULTILINE)[0]
        assert [setting for setting in method.Settings.fields() if f"`{setting}`" not in row] == []


def test_links_in_the_manual_lead_somewhere():
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")]:
        for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / link if link else page
            assert file.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {link}#{anchor}"


@pytest.mark.parametrize(
    ("escape", "text", "expected"),
    [
        (escaping.spreadsheet, "=SUM(A1)", "'=SUM(A1)"),
        (escaping.spreadsheet, "-1+cmd", "'-1+cmd"),
        (escaping.spreadsheet, "-90%", "-90%"),
        (escaping.spreadsheet, "-1", "-1"),
        (escaping.markdown, "a|b <i> [x](y) _z_ art_painting", r"a\|b &lt;i&gt; \[x\](y) \_z\_ art_painting"),
        (escaping.latex, r"50%_\input{x}", r"50\%\_\textbackslash{}input\{x\}"),
        (escaping.printable, "a\x1b[2Jb\udcff", r"a\x1b[2Jb\udcff"),
    ],
)
def test_names_stay_text(escape, text, expected):
    assert escape(text) == expected


def test_the_norm_and_the_averages_need_torch_alone():
    script = """
import sys, torch
before = set(sys.modules)
import nudg
nudg.SWAD(torch.nn.Linear(1, 1)).update()
print(nudg.nuclear_norm(torch.eye(3)).item())
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names - {"torch"})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["3.0", "nudg"]
