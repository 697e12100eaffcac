"""Finished runs with chosen accuracies, written without training."""

import json
from pathlib import Path


def write_run(
    name, held_out, checkpoints, draw=0, trial=0, algorithm="ERM", dataset="Toy", steps=100, **hparams
):
    """A DomainBed run of three domains. Each checkpoint is (in accuracies, out accuracies)."""
    folder = Path("sweep", name)
    folder.mkdir(parents=True)
    arguments = {
        "dataset": dataset,
        "algorithm": algorithm,
        "test_envs": held_out,
        "hparams_seed": draw,
        "trial_seed": trial,
        "steps": steps,
    }
    lines = [
        {"step": step, "args": arguments, "hparams": hparams}
        | {
            f"env{index}_{part}_acc": value
            for part, values in zip(("in", "out"), pair, strict=True)
            for index, value in enumerate(values)
        }
        for step, pair in enumerate(checkpoints)
    ]
    (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "done").write_text("done")
    return folder


def flat(value):
    return [([value] * 3, [value] * 3)]


def write_own_run(method, target, domains, accuracy, trial=0, draw=0, score=0.5, data=None, **settings):
    """A run in nudg's format. `data` and `settings` replace parts of its settings.json."""
    folder = Path("sweep", str(len(list(Path("sweep").glob("*")))))
    folder.mkdir(parents=True)
    sources = [name for name in domains if name != target]
    which = {"method": method, "targets": [target], "sources": sources, "trial": trial, "draw": draw}
    usual = {"protocol": "nudg", "backbone": "small-cnn", "steps": 10, "nu": 0.0, "seed": trial}
    source = {"name": "Toy", "benchmark": None, "location": "toy", "data_dir": None, "columns": {}}
    source |= {"fingerprint": "0", "images": 10, "domains": list(domains)}
    about = {"settings": which | usual | settings, "given": [], "plugins": [], "data": source | (data or {})}
    scores = {"accuracy": accuracy, "oracle": accuracy}
    if settings.get("select_by") == "worst-group":
        scores["worst_group"] = 1 - accuracy
    details = {"images": 5, "unseen_classes": {}, "stable_rank": 1.0, "spectrum": [1.0, 0.5]}
    result = {
        "method": method,
        "validation_accuracy": score,
        "target_accuracy": {target: accuracy},
        "stable_rank": 1.0,
        "steps_trained": 10,
        "chosen_step": 9,
        "averaged_steps": None,
        "warnings": [],
        "departures": [f"without the label {label}" for label in about["data"].get("exclude_label", ())],
        "targets": {target: scores | details},
        "candidates": [{"step": 9, "score": score, "held_out": {target: scores}}],
    }
    for name, content in (("settings.json", about), ("result.json", result)):
        (folder / name).write_text(json.dumps({"format_version": 1, **content}))
    return folder
