import re
import shutil
import subprocess
from pathlib import Path

import pytest
from samples import cli
from sweeps import flat, write_own_run, write_run

from nudg.analysis.summary import summarise
from nudg.base import escaping
from nudg.base.tables import Table
from nudg.report.comparison.latex import as_latex
from nudg.report.comparison.tables import formatted

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
AWKWARD = [
    r"\input{x}",
    "50%_&#$^~",
    "[a]*",
    "(lr)",
    "}{",
    '"q"--!`',
    "猫 Москва 🙂",
    "e\u0301\n^^M",
    "W" * 90,
]


def compile_cleanly(source, options=""):
    """With only the packages that the output's own comment asks for. Gives the labels that LaTeX saw."""
    preamble = re.search(r"\\usepackage\{.*\}", source)[0]
    Path("paper.tex").write_text(
        f"\\documentclass[{options}]{{article}}{preamble}\\begin{{document}}\nText.\n{source}\n\\end{{document}}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    subprocess.run(command, capture_output=True, check=False)
    log = Path("paper.log").read_text(errors="replace")
    assert re.findall(r"^(?:!|Overfull|Missing character|.*Float too large).*", log, re.MULTILINE) == []
    labels = re.findall(r"\\newlabel\{(.*?)\}", Path("paper.aux").read_text(errors="replace"))
    assert len(set(labels)) == len(labels) == source.count(r"\begin{table}")
    return labels


def test_the_highest_mean_is_bold_and_so_are_its_ties():
    for algorithm, values in {"ERM": (0.7001, 0.6), "IRM": (0.7004, 0.4), "MMD": (0.095,)}.items():
        for target, value in enumerate(values):
            write_run(f"{algorithm}{target}", [target], flat(value), algorithm=algorithm)
    lines = cli("report", "sweep", "--format", "latex").stdout.splitlines()
    start = lines.index(r"\midrule")
    assert lines[start + 1 : start + 5] == [
        r"erm & \textbf{70.0} & \textbf{60.0} & \textbf{65.0} & \textbf{60.0} \\",
        r"irm & \textbf{70.0} & 40.0 & 55.0 & 40.0 \\",
        r"mmd & 9.5 & X & X & X \\",
        r"\bottomrule",
    ]
    assert any(line.startswith("irm & $-$10.0 &") for line in lines)
    assert r"\label{tab:toy-accuracy}" in lines
    oracle = cli("report", "sweep", "--format", "latex", "--selection", "oracle").stdout
    assert r"\label{tab:toy-accuracy-oracle}" in oracle
    assert all("ORACLE" in table for table in oracle.split(r"\begin{table}"))


@needs_latex
@pytest.mark.parametrize("options", ["", "twocolumn"])
def test_long_and_awkward_names_compile_and_fit(options):
    hospitals = [f"university_hospital_of_somewhere_scanner_{index}" for index in range(16)]
    datasets = {"a_b": hospitals, "a-b": AWKWARD, "猫": "xy", "".join(AWKWARD): "xy"}
    for name, domains in datasets.items():
        for place, target in enumerate(domains):
            for method in ("erm", "coral", "swad-a-method-with-a-name-that-goes-on-and-on-and-on"):
                for trial, draw in ((0, 0), (0, 1), (1, 0), (1, 1)):
                    accuracy = 0.5 + place / 100 + trial / 50
                    write_own_run(
                        method, target, domains, accuracy, trial, draw, data={"name": name}, lr=draw
                    )
    source = formatted(summarise(Path("sweep")), "latex")
    assert {"tab:a-b-accuracy", "tab:overall"} <= set(compile_cleanly(source, options))
    # Shrinking would also fit the page, but nobody could read it.
    assert max(map(len, re.findall(r"\\begin\{tabular\}\{(\w+)\}", source))) <= 9
    assert all(rf"\textbf{{{51 + place}.0 $\pm$ 0.7}}" in source for place in range(16))


@needs_latex
def test_a_table_longer_than_a_page_goes_on_in_further_floats():
    rows = [[f"row{index}", *["86.0 ± 1.2"] * 12] for index in range(70)]
    table = Table("Long", ["Method", *"abcdefghijkl"], rows, ["A note that is long. " * 9] * 5)
    source = as_latex([("long", table)] * 9, "")
    assert len(compile_cleanly(source)) > 52
    assert source.count("86.0") == 9 * 70 * 12
    assert max(map(len, re.findall(r"\\begin\{tabular\}\{(\w+)\}", source))) <= 9


@needs_latex
def test_no_character_stops_pdflatex():
    starts = [*range(0, 0x250, 16), 0x2010, 0x2020]
    notes = ["".join(map(chr, range(start, start + 16))) for start in starts]
    compile_cleanly(as_latex([("all", Table("T", ["a"], [["b"]], ["", note])) for note in notes], ""))
    assert escaping.latex("Zu\u0308rich") == "Zürich"
