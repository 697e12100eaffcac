"""A run goes on with the listing that it stored, whatever the readers would now make of its data."""

import shutil
from pathlib import Path

import pytest
from samples import TINY, cli_json

import nudg
from nudg.base.errors import UsageError
from nudg.data import loading
from nudg.data.loading import DataSpec, inspect_data
from nudg.data.stored_listing import store_listing, stored_catalog
from nudg.launch import jobs

QUICK = TINY | {"steps": 3, "method": "erm", "target": "yard"}
STUDY = TINY | {"steps": 3, "workers": 0}


@pytest.fixture
def change_the_readers(monkeypatch):
    def refuse(spec):
        raise UsageError("The readers now ask a question.")

    jobs._catalogs.clear()
    return lambda: monkeypatch.setattr(loading, "_read_own", refuse)


@pytest.fixture
def site(photos):
    """A copy of the photos, and a manifest with subjects that nobody names."""
    shutil.copytree(photos, "site/photos")
    files = sorted(Path("site/photos").glob("*/*/*.png"))
    rows = [
        f"{file.relative_to('site')},{file.parent.name},{file.parts[2]},p{index // 2}"
        for index, file in enumerate(files)
    ]
    Path("site/labels.csv").write_text("\n".join(["path,label,domain,patient_id", *rows]))
    return Path("site")


@pytest.mark.parametrize("name", ["photos", "labels.csv", "all.zip"])
def test_the_listing_moves_with_the_data(site, name, change_the_readers):
    shutil.make_archive("site/all", "zip", "site", "photos")
    before = inspect_data(spec := DataSpec.of(site / name))
    store_listing(Path("run"), spec, before)
    site.rename("moved")
    change_the_readers()
    now = stored_catalog(DataSpec.of(f"moved/{name}"), Path("run"))
    assert now.table.to_dict("list") == before.table.to_dict("list")
    assert (now.outline, now.problems) == (before.outline, before.problems)
    assert now.listing.describe() == before.listing.describe()
    assert now.fetch(0).is_file()


@pytest.mark.parametrize("out", ["run", None])
def test_other_readers_strand_no_run_and_no_probe(site, out, change_the_readers):
    first = nudg.train(site / "photos", out=out, **QUICK)
    change_the_readers()
    again = nudg.train(site / "photos", out=out, **QUICK)
    assert (again.model, again.resumed_from_step) == (first.model, 3)
    assert cli_json("probe", first.model.parent)["target"] == "yard"
    assert not [*first.model.glob("listing*")]
    with pytest.raises(UsageError, match="now ask"):  # Another run is read by today's readers.
        nudg.train(site / "photos", **QUICK, trial=1)


def test_a_study_stores_one_listing_for_its_workers(site, change_the_readers):
    compared = {"methods": "erm", "target": "yard", "out": "study", **STUDY}
    nudg.compare(site / "photos", trials=1, **compared)
    estimate = nudg.fit(site / "photos", method="erm", out="fit", **STUDY).estimate
    change_the_readers()
    jobs._catalogs.clear()
    assert nudg.compare(site / "photos", trials=2, **compared).rows[0]["trials"] == [0, 1]
    assert nudg.fit(site / "photos", method="erm", out="fit", **STUDY).estimate == estimate
    assert sorted(file.parent.name for file in Path().rglob("listing-*")) == ["fit", "study"]


@pytest.mark.parametrize("change", ["add", "delete", "replace", "relabel", "exclude"])
def test_changed_data_is_still_refused(site, change):
    data = site / ("labels.csv" if change == "relabel" else "photos")
    nudg.train(data, out="run", **QUICK)
    first, *_, last = sorted(site.glob("photos/lab/*/*.png"))
    if change == "delete":
        first.unlink()
    elif change == "relabel":
        data.write_text(data.read_text().replace(f",{first.parent.name},", f",{last.parent.name},", 1))
    elif change != "exclude":
        shutil.copy(last, first if change == "replace" else first.with_name("new.png"))
    with pytest.raises(UsageError, match="other data"):
        nudg.train(data, out="run", **QUICK, exclude_label=last.parent.name if change == "exclude" else None)


@pytest.mark.parametrize("trouble", ["a damaged listing", "a new note"])
def test_the_data_is_read_again_where_the_listing_cannot_serve(site, trouble):
    nudg.train(site / "photos", out="run", **QUICK)
    (listing,) = Path("run").glob("listing-*")
    if trouble == "a new note":
        (site / "photos/README.md").write_text("Taken in May.")
    else:
        listing.write_bytes(listing.read_bytes()[:-9])
    assert nudg.train(site / "photos", out="run", **QUICK).resumed_from_step == 3
