"""`nudg report` on 10,000 runs, in nudg's format and in DomainBed's.

One real run is copied under other methods, targets, trials and draws, with random accuracies.
"""

import itertools
import json
import random
import tempfile
from pathlib import Path

from timing import NUDG, measure

RUNS, METHODS, TRIALS = 10_000, 25, 5


def write_copies(template, root):
    about, result = (json.loads((template / name).read_text()) for name in ("settings.json", "result.json"))
    metrics = (template / "metrics.jsonl").read_text()
    lines = [json.loads(line) for line in (template / "results.jsonl").read_text().splitlines()]
    domains, details = about["data"]["domains"], result["targets"]["unrelated"]
    cells = itertools.product(range(RUNS), range(TRIALS), range(METHODS), enumerate(domains))
    for number, (draw, trial, method, (index, target)) in enumerate(itertools.islice(cells, RUNS)):
        ours, theirs = root / "nudg" / str(number), root / "DomainBed" / str(number)
        ours.mkdir(parents=True)
        theirs.mkdir(parents=True)
        sources = [name for name in domains if name != target]
        about["settings"].update(
            method=f"m{method}", targets=[target], sources=sources, trial=trial, draw=draw
        )
        result["targets"] = {target: details}
        for candidate in result["candidates"]:
            candidate.update(
                score=random.random(), held_out={target: {"accuracy": random.random(), "oracle": 0}}
            )
        for line in lines:
            line["args"].update(
                algorithm=f"M{method}", test_envs=[index], trial_seed=trial, hparams_seed=draw
            )
            line.update({name: random.random() for name in line if name.endswith("_acc")})
        (ours / "settings.json").write_text(json.dumps(about, indent=2))
        (ours / "result.json").write_text(json.dumps(result, indent=2))
        (ours / "metrics.jsonl").write_text(metrics)
        (theirs / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (theirs / "done").write_text("done")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        flags = [
            "--protocol",
            "domainbed",
            "--method",
            "erm",
            "--target",
            "unrelated",
            "--steps",
            18,
            "--eval-every",
            1,
        ]
        measure([*NUDG, "train", "digits", *flags, "--out", root / "template", "--json"])
        write_copies(root / "template", root)
        for name in ("nudg", "DomainBed"):
            run = measure([*NUDG, "report", root / name, "--out", root / "page.html", "--json"])
            figures = f"{len(run.output['rows'])} figures, {len(run.output['unfinished'])} runs left out"
            print(f"{RUNS:,} runs of {name}: {run.seconds:.1f} s, {run.peak_gb:.2f} GB ({figures})")


if __name__ == "__main__":
    main()
