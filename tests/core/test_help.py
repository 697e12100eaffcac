import re

from samples import cli


def test_help_groups_the_commands_by_the_users_job():
    _, *parts = re.split(r"^[╭+][─-] (.+?) [─-]+[╮+]$", cli("--help").stdout, flags=re.MULTILINE)
    panels = {
        title: re.findall(r"^[│|] (\w+)", text, re.MULTILINE)
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    }
    assert list(panels)[1:5] == ["Build a model", "Take it to a new site", "Ship it", "Do research"]
    assert "Commands" not in panels  # Typer's panel for those that have no group.
    assert {"inspect", "fit"} <= set(panels["Build a model"])
    assert "monitor" in panels["Take it to a new site"]
    assert "export" in panels["Ship it"]
    assert {"compare", "simulate"} <= set(panels["Do research"])
