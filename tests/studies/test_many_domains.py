"""Hundreds of small domains: pooled for batches, and held out whole."""

import shutil

import numpy as np
import pytest
from samples import (
    TINY,
    assemble,
    catalog_of,
    cli,
    cli_json,
    flags,
    picture,
    read_json,
    save,
    stopped_at,
)

import nudg
from nudg.data.splits import split_catalog, union
from nudg.studies.fit.choice import Rule
from nudg.studies.fit.estimate import estimate_from_many

BRIEF = TINY | {"steps": 6, "eval_every": 5, "nu_delay": 0}


def draw_senders(root, sizes):
    for sender, size in enumerate(sizes):
        for index in range(size):
            kind = (sender + index) % 3
            save(
                picture([sender, index], kind),
                root / f"s{sender:02d}" / ("cup", "mug", "pot")[kind] / f"{index}.png",
            )
    return root


@pytest.fixture(scope="module")
def senders(tmp_path_factory):
    return draw_senders(tmp_path_factory.mktemp("data") / "senders", [15, 12, 9, 9] + [1, 2, 3] * 12)


def domains_of(catalog, rows):
    return set(catalog.table["domain"].iloc[rows])


def test_whole_domains_validate_and_the_rest_fill_even_pools(senders):
    catalog, held = catalog_of(senders), []
    for trial in range(5):
        splits = split_catalog(
            catalog, [], catalog.outline.domains, trial=trial, holdout_fraction=0.2, stratified=True, pools=4
        )
        parts = [*splits.train.values(), *splits.validation.values()]
        assert sum(len(domains_of(catalog, rows)) for rows in parts) == 40
        assert sum(map(len, parts)) == len(catalog) == 117
        assert abs(len(parts[-1]) - 0.2 * 117) <= 7.5
        assert np.ptp([len(rows) for rows in parts[:-1]]) <= 1
        held.append(frozenset(domains_of(catalog, parts[-1])))
    assert len(set(held)) == 5


def test_a_class_of_one_domain_always_trains_and_a_copy_never_validates(senders, tmp_path):
    data = shutil.copytree(senders, tmp_path / "senders")
    save(picture(900), data / "s05" / "rare" / "0.png")
    for sender in range(4, 40):
        save(picture(901), data / f"s{sender:02d}" / "cup" / "copy.png")
    catalog = catalog_of(data, layout="domain/class")
    for trial in range(12):
        splits = split_catalog(
            catalog, [], catalog.outline.domains, trial=trial, holdout_fraction=0.3, stratified=True, pools=4
        )
        validating = catalog.table.iloc[union(splits.validation)]
        assert "s05" not in set(validating["domain"])
        assert not validating["path"].str.endswith("copy.png").any()


def test_the_batch_does_not_grow_with_the_domains(senders):
    trainer = assemble(senders, "coral")
    batch = trainer.batch(0)
    assert (len(batch.inputs), batch.domains, trainer.method.context.facts.domains) == (4 * 6, 4, 4)


def test_a_few_domains_are_pooled_only_when_several_cannot_validate(tmp_path):
    assert assemble(draw_senders(tmp_path / "large", [6] * 9)).batch(0).domains == 9
    assert assemble(draw_senders(tmp_path / "small", [6] * 7 + [1, 2])).batch(0).domains == 4
    one = draw_senders(tmp_path / "one", [6] * 4 + [1])
    assert assemble(one).batch(0).domains == 5
    assert assemble(one, pools=2).batch(0).domains == 2


def test_a_run_that_began_without_pools_resumes_without_them(tmp_path, monkeypatch):
    data = draw_senders(tmp_path / "wide", [6] * 17)
    with monkeypatch.context() as earlier:
        earlier.setattr("nudg.planning.protocols.nudg_protocol.Nudg.pools", 0)
        whole = nudg.train(data, out="whole", **BRIEF)
        with stopped_at(2):
            nudg.train(data, out="stopped", **BRIEF)
    resumed = nudg.train(data, out="stopped", **BRIEF)
    assert (resumed.resumed_from_step, resumed.stable_rank) == (3, whole.stable_rank)


def test_fit_estimates_from_every_domain_and_prints_few_names(senders):
    result = cli("fit", senders, "--method", "swad", "--workers", 0, "--out", "fit", *flags(**BRIEF))
    stored = read_json("fit/result.json")["estimate"]
    sizes = {
        name: sum(counts.values()) for name, counts in catalog_of(senders).counts("domain", "label").items()
    }
    assert stored["domains"].keys() == sizes.keys()
    assert stored["mean"] == pytest.approx(sum(stored["domains"][name] * sizes[name] for name in sizes) / 117)
    assert all(line.count("s0") + line.count("s1") < 10 for line in result.output.splitlines())


@pytest.mark.parametrize("selection", ["source", "leave-one-out"])
def test_compare_holds_out_five_folds_of_domains(senders, selection):
    targets = ["--target", "fold-2"] * (selection != "source")
    options = "--methods", "erm", "--trials", 1, "--workers", 0, "--selection", selection, "--out", "c"
    found = cli_json("compare", senders, *options, *targets, *flags(**BRIEF))
    expected = ["fold-2"] if targets else [f"fold-{index}" for index in range(1, 6)]
    assert [row["target"] for row in found["rows"]] == [*expected, "average"]
    run = "c/runs/senders.erm.fold-2.trial0.draw0"
    scored = read_json(f"{run}/result.json")["targets"]["fold-2"]["domains"]
    assert sorted(scored) == [f"s{sender:02d}" for sender in range(1, 40, 5)]
    assert len({*scored, *read_json(f"{run}/settings.json")["settings"]["sources"]}) == 40


def test_the_range_among_many_domains_is_for_one_of_them():
    accuracies = {f"d{index:02d}": 0.5 + 0.02 * index for index in range(19)} | {"tiny": 0.0}
    found = estimate_from_many(accuracies, dict.fromkeys(accuracies, 20) | {"tiny": 1})
    # Of 19 draws, one more falls between the second and the eighteenth 16 times in 20.
    assert (found["low"], found["high"], found["worst_domain"]) == (
        pytest.approx(0.52),
        pytest.approx(0.84),
        "d00",
    )
    assert found["mean"] == pytest.approx(0.68 * 380 / 381)


def test_a_domain_of_one_image_does_not_sway_the_choice():
    folds = [frozenset("a"), frozenset("b")]
    scores = {folds[0]: {"a": 0.9}, folds[1]: {"b": 0.0}}
    assert Rule(folds, weights={"a": 99, "b": 1}).mean(scores) == pytest.approx(0.891)


def write_domains(sizes, **arrays):
    domains = np.repeat([f"d{index:02d}" for index in range(len(sizes))], sizes)
    labels = np.arange(len(domains)) % 2
    features = np.random.default_rng(0).normal(labels[:, None], 0.1, (len(labels), 4))
    np.savez("data.npz", features=features, labels=labels, domains=domains, **arrays)
    return "data.npz"


def pooled(catalog):
    return split_catalog(
        catalog, [], catalog.outline.domains, trial=0, holdout_fraction=0.2, stratified=True, pools=4
    )


def test_most_small_domains_train_beside_a_large_one():
    catalog = catalog_of(write_domains([900] + [8] * 19))
    assert len(domains_of(catalog, union(pooled(catalog).train))) == 12


def test_validation_that_shared_subjects_would_empty_takes_some_from_training():
    subjects = np.where(np.arange(200) % 10 == 0, 100 + np.arange(200), np.arange(200) % 10)
    splits = pooled(catalog_of(write_domains([10] * 20, subjects=subjects)))
    trained, validated = (subjects[union(part)] for part in (splits.train, splits.validation))
    assert (len(validated) > 10, {*trained} & {*validated}) == (True, set())


def test_leave_one_out_pools_its_inner_runs_and_the_table_says_so():
    table = cli(
        *("compare", write_domains([30] * 6 + [2, 2]), "--selection", "leave-one-out", "--target", "fold-1"),
        *("--methods", "erm", "--trials", 1, "--steps", 2, "--workers", 0, "--out", "out"),
    ).stdout
    assert "with the sources pooled" in " ".join(table.split())
    assert "left out" not in table.lower()
