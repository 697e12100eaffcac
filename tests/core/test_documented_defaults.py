"""The defaults in docs/settings.md are those that the planner gives."""

import re

import pytest
from samples import PROJECT

from nudg.data.benchmarks.known import BENCHMARKS
from nudg.data.loading import DataSpec, checked_listing
from nudg.data.outline import Outline
from nudg.planning.planner import plan_run
from nudg.settings import NOT_FOR_USERS, RunSettings

PHOTOS = Outline("photos", None, ("a", "b", "c"), ("a", "b", "c"))
PROTOCOLS = ("nudg", "domainbed", "swad")


def table(heading):
    """The rows of the first table under a heading, each as a dictionary by column."""
    section = (PROJECT / "docs/settings.md").read_text().partition(f"# {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].replace("`", "").splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def documented(given, data=""):
    text = {row["Name"]: row["Default"] for row in table("Every setting")} | given
    for name, value in given.items():
        if text[name] != "nudg":
            text |= {row["Name"]: row[f"--{name} {value}"] for row in table("By tuning and protocol")}
    for row in table("By data set"):
        if data in row["Data"].split(", ") and {"all", text["protocol"]} & {*row["Protocols"].split(", ")}:
            text |= dict(pair.split("=") for pair in row["Defaults"].split(", "))
    assert text.keys() == RunSettings.fields().keys() - NOT_FOR_USERS
    values = {name: None if value == "unset" else value for name, value in text.items()}
    return RunSettings.checked(values | {"seed": 0}).as_dict()


def planned(given, outline=PHOTOS, method="swad-nu"):
    """The seed is left out, since the page gives its rule and no number."""
    return plan_run(DataSpec(outline.name), outline, method, given).settings.as_dict() | {"seed": 0}


@pytest.mark.parametrize(
    "given", [{}, {"tune": "last"}, {"tune": "all"}, {"protocol": "domainbed"}, {"protocol": "swad"}]
)
def test_the_defaults_on_your_own_data(given):
    assert documented(given) == planned(given)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_defaults_on_named_data(name):
    is_built_in = name.endswith("digits")
    outline = (
        Outline.of(*checked_listing(DataSpec.of(name))) if is_built_in else Outline.official(BENCHMARKS[name])
    )
    for protocol in PROTOCOLS:
        assert documented({"protocol": protocol}, name) == planned({"protocol": protocol}, outline)
