"""Read run folders, nudg's and DomainBed's, into one form. This needs no torch."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.files import read_document
from nudg.base.progress import log
from nudg.data.benchmarks.known import find_benchmark
from nudg.planning.protocols.domainbed_protocol import DOMAINBED_NAMES, method_name
from nudg.runs.documents import ResultDocument, SettingsDocument
from nudg.runs.file_names import DOMAINBED_DONE, DOMAINBED_RESULTS, FAILURE, RESULT, SETTINGS

COMPARISON, FIT = "comparison.json", "fit.json"
# Why each of these runs is in no table.
LeftOut = dict[Path, str]


@dataclass(frozen=True)
class Candidate:
    """A model that a selection rule may pick.

    Attributes:
        step: None for an average, which is its run's only candidate.
        score: On the sources' validation splits.
        held_out: For each target, its `accuracy`, the `oracle`'s score, and any `worst_group`.
    """

    step: int | None
    score: float
    held_out: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        settings: Those of `settings.json`, or what DomainBed's files say of them.
        given: The settings that the user chose, which no search then varied.
        result: `result.json`, which DomainBed's runs lack.
        folds: Those of `domains` that are each a share of many real ones.
        alters_data: Whether it left out a label, split by subject, or had something else in place of images.
    """

    folder: Path
    dataset: str
    benchmark: str | None
    domains: tuple[str, ...]
    fingerprint: str
    method: str
    targets: tuple[str, ...]
    sources: tuple[str, ...]
    trial: int
    draw: int
    settings: Mapping[str, Any]
    candidates: list[Candidate]
    given: frozenset[str] = frozenset()
    result: Mapping[str, Any] = field(default_factory=dict)
    weights: str = ""
    folds: tuple[str, ...] = ()
    alters_data: bool = False


def read_runs(root: Path) -> tuple[list[Run], LeftOut]:
    """Every run in or below a folder. A damaged one is listed, and costs no other."""
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}.")
    runs, left_out = [], {}
    for folder in _run_folders(root):
        try:
            runs.append((_read_own if (folder / SETTINGS).exists() else _read_domainbed)(folder))
        except (UsageError, OSError) as error:
            left_out[folder] = str(error)
        except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
            left_out[folder] = f"its files are damaged ({type(error).__name__}: {error})"
    if not runs and not left_out:
        raise UsageError(
            f"There are no runs in {root}. Give the --out of `nudg compare`, or a DomainBed sweep."
        )
    return runs, left_out


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), start=1):
        try:
            if line.strip():
                yield dict(json.loads(line))
        except (TypeError, ValueError):
            log.warning("%s, line %d, is torn and was skipped.", path, number)


def _run_folders(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        is_run = bool({SETTINGS, DOMAINBED_RESULTS} & set(files)) or {"out.txt", "err.txt"} <= set(files)
        if is_run and real not in visited:
            yield Path(folder)
        is_end = is_run or real in visited or FIT in files  # A fit's folds are no comparison.
        subfolders[:] = [] if is_end else sorted(name for name in subfolders if name[0] != ".")
        visited.add(real)


def _read_own(folder: Path) -> Run:
    if not (folder / RESULT).exists():
        if (folder / FAILURE).exists():
            raise UsageError("failed: " + (folder / FAILURE).read_text(encoding="utf-8").partition("\n")[0])
        raise UsageError("unfinished")
    about = read_document(folder / SETTINGS, SettingsDocument)
    result = read_document(folder / RESULT, ResultDocument)
    settings, data = dict(about["settings"]), about["data"]
    method, targets, sources, trial, draw = map(
        settings.pop, ("method", "targets", "sources", "trial", "draw")
    )
    if not targets:
        raise UsageError("it holds no domain out")
    if set(targets) & set(sources):
        raise UsageError("it is a probe's run, which trains on a part of its target")
    candidates = [Candidate(each["step"], each["score"], each["held_out"]) for each in result["candidates"]]
    return Run(
        folder=folder,
        dataset=data["name"],
        benchmark=data["benchmark"],
        domains=tuple(data["domains"]),
        fingerprint=data["fingerprint"],
        method=method,
        targets=tuple(targets),
        sources=tuple(sources),
        trial=trial,
        draw=draw,
        settings=settings,
        candidates=candidates,
        given=frozenset(about["given"]),
        result=result,
        weights=about["weights"],
        folds=tuple(data["folds"]),
        alters_data=bool(data["kind"] != "images" or data["exclude_label"] or data["columns"].get("subject")),
    )


def _read_domainbed(folder: Path) -> Run:
    records = list(read_lines(folder / DOMAINBED_RESULTS))
    if not records or not (folder / DOMAINBED_DONE).exists():
        raise UsageError("unfinished: it has no `done` file" if records else "unfinished: it has no results")
    arguments, hparams = records[-1]["args"], records[-1].get("hparams", {})
    count = sum(bool(re.fullmatch(r"env\d+_out_acc", key)) for key in records[-1])
    benchmark = find_benchmark(arguments["dataset"])
    domains = tuple(benchmark.domains) if benchmark else ()
    if len(domains) != count:
        domains = tuple(f"env{index}" for index in range(count))
    held_out = sorted(arguments["test_envs"])
    sources = [index for index in range(count) if index not in held_out]

    # A job that was started again appends its steps anew, and the later ones are the finished run's.
    by_step = {record["step"]: record for record in records}
    candidates = []
    for step, record in sorted(by_step.items()):
        scores = {
            domains[i]: {"accuracy": record[f"env{i}_in_acc"], "oracle": record[f"env{i}_out_acc"]}
            for i in held_out
        }
        candidates.append(Candidate(step, fmean(record[f"env{i}_out_acc"] for i in sources), scores))
    # Our own export puts a weight that the user chose after the name.
    algorithm = re.sub(r"(?<=_NU)_[0-9.e+-]+$", "", arguments["algorithm"])
    method = method_name(algorithm)
    ours = {theirs: name for name, theirs in DOMAINBED_NAMES.items()}
    overrides = arguments.get("hparams") or {}
    overridden = {*(json.loads(overrides) if isinstance(overrides, str) else overrides)}
    # A search draws only numbers.
    fixed = overridden | {name for name, value in hparams.items() if isinstance(value, bool | str)}
    settings = {
        **{ours.get(name, name): value for name, value in hparams.items()},
        "protocol": "domainbed",
        "backbone": _domainbed_backbone(arguments["dataset"], hparams),
        "nu": hparams.get("theta", 0.0) if method.nu else 0.0,
        **{name: arguments.get(name) for name in ("steps", "holdout_fraction", "uda_holdout_fraction")},
        **({"overridden": sorted(overridden)} if arguments["hparams_seed"] else {}),
    }
    return Run(
        folder=folder,
        dataset=arguments["dataset"],
        benchmark=benchmark.name if benchmark else None,
        domains=domains,
        fingerprint="DomainBed's own",
        method=str(method),
        targets=tuple(domains[index] for index in held_out),
        sources=tuple(domains[index] for index in sources),
        trial=arguments["trial_seed"],
        draw=arguments["hparams_seed"],
        settings=settings,
        candidates=candidates,
        given=frozenset(ours.get(name, name) for name in fixed),
    )


def _domainbed_backbone(dataset: str, hparams: Mapping[str, Any]) -> str:
    if "MNIST" in dataset:
        return "mnist-cnn"
    options = {"vit": "ViT", "resnet50_augmix": "AugMix ResNet-50", "resnet18": "ResNet-18"}
    return hparams.get("backbone") or next(
        (name for key, name in options.items() if hparams.get(key)), "ResNet-50"
    )
