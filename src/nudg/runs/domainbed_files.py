"""A run's evaluations in DomainBed's format."""

import json
from collections.abc import Sequence
from pathlib import Path

from nudg.base.files import write_text
from nudg.data.splits import Splits
from nudg.planning.plan import Plan
from nudg.planning.protocols.domainbed_protocol import DOMAINBED_NAMES, algorithm_name
from nudg.runs.documents import Record
from nudg.runs.file_names import DOMAINBED_DONE, DOMAINBED_RESULTS
from nudg.runs.run_folder import write_lines
from nudg.settings import RunSettings


def write_domainbed_results(folder: Path, plan: Plan, splits: Splits, records: Sequence[Record]) -> None:
    """DomainBed's `results.jsonl`, if the run uses every domain as DomainBed's runs do."""
    domains, settings = plan.outline.domains, plan.settings
    if {*plan.sources, *plan.targets} != set(domains) or not settings.track_targets:
        return
    has_own_weight = plan.method.nu and "nu" in plan.given and settings.nu != RunSettings().nu
    arguments = {
        # DomainBed makes a row of each name, and would otherwise pick among a sweep's weights.
        "algorithm": algorithm_name(plan.method) + (f"_{settings.nu:g}" if has_own_weight else ""),
        "checkpoint_freq": settings.eval_every,
        "dataset": plan.outline.domainbed_name,
        "holdout_fraction": settings.holdout_fraction,
        "hparams_seed": plan.draw,
        "output_dir": str(folder),
        "seed": settings.seed,
        "steps": settings.steps,
        "task": "domain_generalization",
        "test_envs": [domains.index(name) for name in plan.targets],
        "trial_seed": plan.trial,
    }
    shared = ("lr", "weight_decay", "batch_size", "dropout", "nu", "class_balanced", "freeze_bn", "backbone")
    hparams = {**{DOMAINBED_NAMES.get(name, name): getattr(settings, name) for name in shared}, **plan.own}
    given = {DOMAINBED_NAMES.get(name, name) for name in plan.given} & hparams.keys()
    arguments["hparams"] = json.dumps({name: hparams[name] for name in sorted(given)}) if given else None
    smallest = min(len(rows) for rows in [*splits.train.values(), *splits.target.values()])

    def line(record: Record) -> Record:
        held_out = record["held_out"].items()
        inside = record["training"] | {name: scores["accuracy"] for name, scores in held_out}
        outside = record["domains"] | {name: scores["oracle"] for name, scores in held_out}
        return {
            **{f"env{domains.index(name)}_in_acc": value for name, value in inside.items()},
            **{f"env{domains.index(name)}_out_acc": value for name, value in outside.items()},
            **{name: record[name] for name in ("step", "loss", "penalty", "step_time")},
            "epoch": record["step"] * settings.batch_size / smallest,
            "args": arguments,
            "hparams": hparams,
        }

    write_lines(folder / DOMAINBED_RESULTS, map(line, records))
    write_text(folder / DOMAINBED_DONE, "done")
