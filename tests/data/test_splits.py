import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import catalog_of, draw_photos, flags, picture, refusal, save, write_manifest
from torchvision.datasets import ImageFolder

from nudg.base.seeds import seed_hash
from nudg.data.catalog import Catalog
from nudg.data.listing import Listing
from nudg.data.splits import domainbed_permutation, split_catalog


def split(catalog, targets=(), trial=0, stratified=True):
    return split_catalog(
        catalog,
        *catalog.outline.choose(targets, []),
        trial=trial,
        holdout_fraction=0.2,
        stratified=stratified,
    )


def paths(catalog, rows):
    return set(catalog.table["path"].iloc[rows])


def test_domainbeds_worked_values():
    arguments = [(0, 0), (0, 1), (1, 0), ("PACS", "ERM", [0], 0, 0)]
    assert [seed_hash(*parts) for parts in arguments] == [894182419, 1514274641, 785910682, 94828300]
    order = domainbed_permutation(2048, 0, 0).tolist()
    assert order[:10] == [548, 677, 1997, 977, 1553, 1123, 1936, 1520, 1084, 565]
    assert order[409:419] == [895, 510, 1575, 933, 362, 656, 1390, 299, 669, 617]


def test_real_pacs_splits_as_domainbed_does(real_data):
    catalog = catalog_of("pacs", data_dir=real_data("PACS").parent)
    splits = split(catalog, ["art_painting"], stratified=False)
    assert (len(splits.target["art_painting"]), len(splits.oracle["art_painting"])) == (1639, 409)
    assert catalog.table["path"][548] == "art_painting/elephant/pic_172.jpg"
    assert 548 in splits.oracle["art_painting"]
    assert "benchmark-counts" not in {problem.kind for problem in catalog.problems}


def test_faults_in_a_folder_do_not_shift_domainbeds_split():
    root = draw_photos(Path("data"))
    (root / "shop/cup/03.png").write_bytes(b"broken")
    (root / "shop/cup/._00.png").write_bytes(b"resource fork")
    (root / "shop/pot").rename(root / "shop/Pot")
    save(picture(7), root / "shop/mug/more/1.png")
    catalog = catalog_of(root)

    listed = [str(Path(path).relative_to(root)) for path, _ in ImageFolder(root / "shop").samples]
    np.random.RandomState(seed_hash(2, 1)).shuffle(listed)
    expected = set(listed[: int(len(listed) * 0.2)]) - {"shop/cup/03.png", "shop/cup/._00.png"}
    assert paths(catalog, split(catalog, trial=2, stratified=False).validation["shop"]) == expected


def test_the_nudg_split_ignores_the_target_and_changes_with_the_trial(photos):
    shutil.copytree(photos, "fewer", ignore=shutil.ignore_patterns("lab"))
    whole, fewer = catalog_of(photos), catalog_of("fewer")
    validation = paths(whole, split(whole, ["lab"]).validation["shop"])
    assert validation == paths(fewer, split(fewer).validation["shop"])
    assert validation != paths(whole, split(whole, ["lab"], trial=1).validation["shop"])
    assert len(split(whole, ["lab"]).target["lab"]) == 36


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(5, 40), min_size=6, max_size=6), st.integers(0, 4), st.integers(0, 50), st.booleans()
)
def test_splits_partition_the_sources(sizes, copies, trial, stratified):
    rows = [
        ("ab"[stratum // 3], "xyz"[stratum % 3]) for stratum, size in enumerate(sizes) for _ in range(size)
    ]
    listing = Listing("made", pd.DataFrame(rows, columns=["domain", "label"]), None, None)
    random = np.random.default_rng(trial)
    clusters = np.arange(len(rows))
    clusters[random.choice(len(rows), copies)] = random.choice(len(rows), copies)
    table = listing.table.assign(cluster=clusters, digest=random.integers(0, 2**63, len(rows), np.uint64))
    splits = split(Catalog(listing, table, []), trial=trial, stratified=stratified)

    train, validation = (np.concatenate(list(part.values())) for part in (splits.train, splits.validation))
    assert sorted([*train, *validation]) == list(range(len(rows)))
    if not stratified:
        assert [len(part) for part in splits.validation.values()] == [
            sum(sizes[:3]) // 5,
            sum(sizes[3:]) // 5,
        ]
        return
    assert not set(clusters[train]) & set(clusters[validation])
    held = (
        pd.Series(np.isin(np.arange(len(rows)), validation)).groupby([table["domain"], table["label"]]).sum()
    )
    assert np.abs(held.to_numpy() - np.array(sizes) / 5).max() <= 0.5 + 2 * copies


@pytest.mark.parametrize("stratified", [True, False])
def test_a_split_column_replaces_the_random_split(photos, stratified):
    names = ["Train"] * 6 + ["val"] * 2 + ["test"] * 4
    catalog = catalog_of(
        write_manifest(photos, Path("list.csv"), split=lambda domain, label, index: names[index])
    )
    splits = split(catalog, stratified=stratified)
    for part, numbers in (
        (splits.train["lab"], range(6)),
        (splits.validation["lab"], (6, 7)),
        (splits.target["test"], range(8, 12)),
    ):
        assert {int(Path(path).stem) for path in paths(catalog, part)} == set(numbers)


def test_without_a_validation_split_the_test_split_is_still_untouched(photos):
    catalog = catalog_of(
        write_manifest(
            photos, Path("list.csv"), split=lambda domain, label, index: "test" if index > 9 else "train"
        )
    )
    assert set(catalog.table["split"].iloc[split(catalog).validation["lab"]]) == {"train"}


def test_a_papers_protocol_must_validate_on_every_domain():
    root = draw_photos(Path("data"))
    save(picture(1), root / "tiny/cup/1.png")
    assert "'tiny' is too small to validate" in refusal("train", root, *flags(protocol="swad"))
