import json
import os
from pathlib import Path

import cloudpickle
import datasets
import pandas as pd
import pytest
from samples import (
    CLASSES,
    DOMAINS,
    TINY,
    catalog_of,
    cli_json,
    flags,
    picture,
    refusal,
    save,
    write_manifest,
)

import nudg

ROWS = [
    ("pics/1.png", "007", "NA"),
    ("pics/2.png", "caf\u00e9, \u00e9t\u00e9", "NA"),
    ("pics/3.png", "1.10", "None"),
]


@pytest.fixture(autouse=True)
def _pictures(_work_in_a_scratch_folder):
    for seed, (path, _, _) in enumerate(ROWS):
        save(picture(seed), Path("set", path))


def table(separator=",", header=("path", "label", "domain"), end="\n"):
    quoted = [[f'"{cell}"' if separator in cell else cell for cell in row] for row in [header, *ROWS]]
    return "".join(separator.join(row) + end for row in quoted)


def rows_of(content, name="list.csv", **options):
    Path("set", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    catalog = catalog_of(Path("set", name), **options)
    return list(catalog.table[["path", "label", "domain"]].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "content",
    [
        table(),
        table(";", end="\r\n").encode("utf-8-sig"),
        table("\t").encode("utf-16"),
        table(";").encode("cp1252"),
        table(end="\r"),
        table(", "),
        table(header=(" Path", "LABEL ", "Domain")),
        "sep=;\n" + table(";"),
        "Photos, spring batch\n\n" + table(end=",,\n,,,,\n"),
        table().replace("/", "\\"),
        table().rstrip(),
    ],
    ids=range(11),
)
def test_a_table_as_people_save_it(content):
    assert rows_of(content) == ROWS


def test_utf8_is_never_taken_for_another_encoding():
    assert rows_of(table().replace("007", "夺窥阑函"))[0][1] == "夺窥阑函"


def test_json_lines_and_parquet_keep_labels_as_text():
    lines = "\n\n".join(
        json.dumps({"Path": path, "label": label, "domain": domain}) for path, label, domain in ROWS
    )
    assert rows_of(lines.replace('"1.10"', "1.10"), "list.jsonl") == ROWS
    assert (
        rows_of(pd.DataFrame(ROWS, columns=["path", "label", "domain"]).to_parquet(), "list.parquet") == ROWS
    )


def test_columns_named_by_flags():
    assert (
        rows_of(
            table(header=("file", "kind", "site")),
            columns={"path": "file", "label": "Kind", "domain": "site"},
        )
        == ROWS
    )


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (table(header=("file", "label", "domain")).replace(".png", "x.png"), [], "--path-column"),
        (table(), ["--domain-column", "domian"], "Did you mean 'domain'"),
        (table(header=("path", "label", "Label")), [], "more than one column"),
        (table().replace('"', ""), [], "line 3, has 4 cells"),
        (table().replace('",', ","), [], "unclosed quote"),
        (table(header=("path", "label", "split")), [], "the split 'NA'"),
        (table().replace("None", "na"), [], "'na' and 'NA' differ only in spelling"),
        ("", [], "empty"),
        ("path,label\n", [], "No image"),
    ],
    ids=range(9),
)
def test_an_ambiguous_table_gets_a_message(content, options, cause):
    Path("set/list.csv").write_text(content)
    assert cause in refusal("inspect", "set/list.csv", *options)


def test_rows_that_cannot_be_used_are_listed():
    Path("set/list.csv").write_text(table() + "pics/gone.png,007,NA\npics/1.png,,NA\n")
    found = cli_json("inspect", "set/list.csv")
    assert found["images"] == 3
    assert {("missing", "pics/gone.png"), ("incomplete-row", "list.csv, line 6")} <= {
        (problem["kind"], problem["path"]) for problem in found["problems"]
    }


def as_hub_data(photos):
    files = sorted(photos.glob("*/*/*.png"))
    columns = {
        "image": [{"bytes": file.read_bytes(), "path": None} for file in files],
        "label": [CLASSES[::-1].index(file.parent.name) for file in files],
        "site": [file.parts[-3] for file in files],
    }
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=list(CLASSES[::-1])),
        "site": datasets.Value("string"),
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_folder_manifest_and_parquet_are_the_same_data_and_train_alike(photos):
    as_hub_data(photos).to_parquet("hub/data/train-00000-of-00001.parquet")
    manifest = write_manifest(photos, Path("all.csv"))
    manifest.write_text(manifest.read_text().replace(str(photos), os.path.relpath(photos)))
    forms = [
        (photos, None),
        (manifest, None),
        ("hub", {"domain": "site"}),
        ("hub/data/train-00000-of-00001.parquet", {"domain": "site"}),
    ]
    results = []
    for index, (data, columns) in enumerate(forms):
        assert catalog_of(data, columns=columns).counts("domain", "label") == {
            domain: dict.fromkeys(CLASSES, 12) for domain in DOMAINS
        }
        results.append(nudg.train(data, columns=columns, target="yard", out=f"run{index}", **TINY))
    assert results[0].target_accuracy["yard"] > 0.9
    assert len({result.stable_rank for result in results}) == 1


def test_parquet_data_reaches_another_process_without_its_images(photos):
    as_hub_data(photos).to_parquet("train.parquet")
    catalog, first = catalog_of("train.parquet", columns={"domain": "site"}), photos / "lab/cup/00.png"
    sent = cloudpickle.dumps(catalog)
    assert first.read_bytes() not in sent
    assert first.read_bytes() in map(cloudpickle.loads(sent).fetch, range(len(catalog)))


def test_a_hub_data_sets_splits_and_groups(photos, monkeypatch):
    whole = as_hub_data(photos)
    parts = {"train": whole.select(range(72)), "test": whole.select(range(72, 108))}
    for name, part in parts.items():
        part.to_parquet(f"{name}.parquet")
    served = {name: datasets.Dataset.from_parquet(f"{name}.parquet") for name in parts}
    monkeypatch.setattr(datasets, "load_dataset", {"owner/kitchen": served}.__getitem__)
    found = cli_json("inspect", "hf:owner/kitchen", "--group-column", "label,site")
    assert found["splits"] == {"train": 72, "test": 36}
    assert found["groups"]["test"] == {f"{label}/yard": 12 for label in CLASSES}
    assert "Cannot load" in refusal("inspect", "hf:owner/absent")


def test_a_parquet_file_of_an_unknown_split_is_not_trained_on(photos):
    for name in ("train", "holdout"):
        as_hub_data(photos).to_parquet(f"hub/{name}.parquet")
    assert "Cannot tell the split of" in refusal("inspect", "hub")


def test_only_validation_needs_group_labels(photos):
    manifest = write_manifest(
        photos,
        Path("list.csv"),
        split=lambda domain, label, index: "train" if index < 8 else "val",
        place=lambda domain, label, index: "" if index <= 8 else "indoors",
    )
    grouped = [manifest, "--group-column", "label,place"]
    found = cli_json("inspect", *grouped)
    assert found["splits"] == {"train": 72, "validation": 27}
    assert found["groups"] == {"validation": {f"{label}/indoors": 9 for label in CLASSES}}
    assert (
        cli_json("train", *grouped, "--method", "dfr", "--target", "lab", *flags())["worst_group_accuracy"]
        > 0.6
    )
    assert "every training image" in refusal(
        "train", *grouped, "--method", "groupdro", *flags(groupdro_over="groups")
    )


def test_a_source_whose_training_files_are_all_missing(photos):
    manifest = write_manifest(
        photos, Path("list.csv"), split=lambda domain, label, index: "train" if index else "val"
    )
    manifest.write_text(manifest.read_text().replace(".png,", ".gone,").replace("00.gone", "00.png"))
    assert "'lab' has no readable image to train on" in refusal("train", manifest, *flags())


@pytest.mark.parametrize("start", ["", "{here}/set/", "/another/machine/"])
@pytest.mark.parametrize(("stored", "typed"), [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_a_path_finds_its_file_in_either_form_of_its_accents(start, stored, typed):
    files = [save(picture(9), Path("set/pics", stored, "1.png")), *(Path("set", row[0]) for row in ROWS)]
    cells = [f"pics/{typed}/1.png", *(row[0] for row in ROWS)]
    lines = [f"{start.format(here=Path.cwd())}{cell},{index},a" for index, cell in enumerate(cells)]

    found = {label: path for path, label, _ in rows_of("\n".join(["path,label,domain", *lines]))}
    assert [file.samefile(Path("set", found[str(index)])) for index, file in enumerate(files)] == [True] * 4
