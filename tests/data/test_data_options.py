"""How to read the data is said by flags, keywords or a file, and is stored with the run."""

from pathlib import Path

from layouts import rows, write
from samples import TINY, cli, cli_json, flags, read_json

import nudg

TREE = "{cat,dog,other}/{grass,snow,sand}/{1..6}.png"


def test_workers_and_the_probe_read_the_data_as_the_run_did():
    data = write(TREE)
    options = ["--layout", "class/domain", "--exclude-label", "other", "--target", "snow", *flags(steps=2)]
    cli("train", data, "--method", "erm", "--out", "run", *options)
    assert nudg.load("run").classes == ["cat", "dog"]
    assert cli_json("probe", "run", "--out", "probe")["target"] == "snow"
    found = cli_json(
        "compare", data, "--methods", "erm", "--trials", 1, "--workers", 1, "--out", "c", *options
    )
    assert (found["rows"][0]["target"], found["unfinished"]) == ("snow", [])


def test_keywords_and_a_file_say_the_same():
    write("{1..24}.png", root="far/away")
    table = (
        write({"a.csv": rows("id,label,patient", "{1..24}", "0 1 2", "a b c d e f g h i j k l")}) / "a.csv"
    )
    settings = TINY | {"method": "erm", "steps": 2}
    nudg.train(
        table, out="first", image_root="far", exclude_label=2, columns={"subject": "patient"}, **settings
    )
    Path("data/run.toml").write_text(
        'image-root = "../far"\nexclude-label = ["2"]\ncolumns = {subject = "patient"}'
    )
    nudg.train(table, out="second", config="data/run.toml", **settings)
    first, second = (read_json(f"{run}/settings.json")["data"] for run in ("first", "second"))
    assert (first["images"], first["fingerprint"]) == (16, second["fingerprint"])
