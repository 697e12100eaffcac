"""Data that version 0.1 read rightly keeps its rows, splits and fingerprint, so that stopped runs resume.

The expected values are what commit 2d4c758 gives.
"""

import hashlib

import pytest
from layouts import rows, write
from PIL import Image
from samples import catalog_of

from nudg.data.loading import DataSpec
from nudg.data.splits import split_catalog

PETS = "{cat,dog}/{1..5}.ppm"
LABELS = ["cat"] * 5 + ["dog"] * 5
# What is on disk, and the path in it that is given as the data.
DATA = {
    "domains": (["{lab,shop}/{cat,cat 2,dog}/{1..5}.ppm", "lab/{cat/more/1,dog/._1,cover}.ppm"], ""),
    "one-domain": ([PETS], ""),
    "wrapped": (["download/pets/{cat,dog}/images/{1..5}.ppm"], ""),
    "extra-level": (["{amazon/images/Desk Lamp,amazon/images/mug,dslr/desk_lamp,dslr/mug}/{1..5}.ppm"], ""),
    "splits": ([f"{{Train,val,test}}/{PETS}"], ""),
    "folders-and-a-table": ([PETS, {"a.csv": rows("file,label", "{dog,cat}/{1..5}.ppm", LABELS[::-1])}], ""),
    "manifest": (
        [
            PETS,
            {"a.csv": rows("path,label,subject,set", "{dog,cat}/{0..5}.ppm", "a b", "x y z", "train test")},
        ],
        "a.csv",
    ),
}
EXPECTED = {
    "domains": ("c620b9f91c7d2d50", "fc11d02d0718ad79"),
    "one-domain": ("a36b09adbc5bcfc6", "7bd07e747c96d40e"),
    "wrapped": ("da9983c15972e042", "acc2247fd1440cfd"),
    "extra-level": ("dc9d4984b00da2b9", "178d7c04c9d32a6c"),
    "splits": ("12417b521835419e", "35a36db4b5b44c95"),
    "folders-and-a-table": ("a36b09adbc5bcfc6", "7bd07e747c96d40e"),
    "manifest": ("8c0452a99ec8293c", "5c06c5e356d82122"),
    "PACS": ("22b27794d2d5dc1a", "d376beaf80647170"),
    "solar-cells/cells.csv": ("d1bfa70f0a26ea88", "17da5817813a9650"),
}


def digest(catalog):
    """Of the rows in their order, and of the splits under both kinds of protocol."""
    catalog = catalog.without_safeguards
    facts = [
        catalog.name,
        catalog.table[["path", "label", "domain", "split", "position"]].to_numpy().tolist(),
    ]
    for stratified in (True, False):
        chosen = catalog.outline.choose([], [])
        splits = split_catalog(catalog, *chosen, trial=1, holdout_fraction=0.2, stratified=stratified)
        facts += [
            {name: held.tolist() for name, held in part.items()} for part in (splits.train, splits.validation)
        ]
    return catalog.fingerprint, hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def drawn(name):
    """With flat colours in a format without compression, the bytes are the same on every machine."""
    items, given = DATA[name]
    data = write(*items)
    for number, file in enumerate(sorted(data.rglob("*.ppm"))):
        Image.new("RGB", (8 + number, 8), (number * 37 % 256, number * 91 % 256, number * 5)).save(file)
    return data / given


@pytest.mark.parametrize("name", DATA)
def test_drawn_data(name):
    # That version passed over the manifest's column `set`.
    columns = {"split": "none"} if name == "manifest" else None
    assert digest(catalog_of(drawn(name), columns=columns)) == EXPECTED[name]


@pytest.mark.parametrize("name", ["PACS", "solar-cells/cells.csv"])
def test_real_data(name, real_data):
    assert digest(catalog_of(real_data(name))) == EXPECTED[name]


def test_a_spec_without_the_newer_options_names_the_same_run_folder():
    spec = DataSpec("/pets.csv", None, {"label": "kind"})
    assert repr(spec) == "DataSpec(location='/pets.csv', data_dir=None, columns={'label': 'kind'})"
    assert (
        repr(DataSpec.of("digits", exclude_label=[]))
        == "DataSpec(location='digits', data_dir=None, columns={})"
    )
    assert repr(DataSpec.of("digits", exclude_label=7)) != repr(DataSpec.of("digits"))
