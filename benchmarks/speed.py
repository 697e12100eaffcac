"""nudg against plain PyTorch on PACS. They run one after the other, each in a process of its own."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from timing import NUDG, in_turn, matrix_rate, measure
from torch.utils.flop_counter import FlopCounterMode

from nudg import nuclear_norm
from nudg.base.device import choose_compute
from nudg.base.machine import core_count

TARGET = "art_painting"
RESNET_18, RESNET_50 = "resnet18.a1_in1k", "resnet50.tv_in1k"
ROWS = ("training", "comparison", "norm", "overhead", "predict", "cached_run")


class Benchmark:
    """A row yields lines: the work, the plain figure, ours, and the result."""

    def __init__(self, pacs, device, precision, compile, scratch):
        self.pacs, self.device, self.scratch = str(pacs), device, Path(scratch)
        self.is_gpu = device == "cuda"
        self.own = {"device": device, "precision": precision, "compile": compile}
        self.compute = choose_compute(device, precision)
        self.timed = {"steps": 100, "warm_up": 40} if self.is_gpu else {"steps": 3, "warm_up": 2}

    def training(self):
        for backbone in [RESNET_50] if self.is_gpu else [RESNET_50, RESNET_18]:
            setup = {"backbone": backbone, "image_size": 224, "batch_size": 32 if self.is_gpu else 16}
            images = 3 * setup["batch_size"]
            timed = self.timed | ({"steps": 10} if backbone == RESNET_18 else {})
            workers, plain = self._best_workers("throughput", setup, timed)
            before = matrix_rate(self.device, self.compute.bfloat16)
            ours = self._script("stepping", "throughput", setup | self.own, timed)
            peak = max(before, matrix_rate(self.device, self.compute.bfloat16))
            plain_rate, rate = (images / run.output["seconds"] for run in (plain, ours))
            work = f"ERM-NU, {backbone}, {images} images of 224 px"
            yield (
                work,
                f"{plain_rate:.1f} images/s, {workers} workers",
                f"{rate:.1f} images/s{', compiled' * ours.output['compiled']}",
                _ratio(rate / plain_rate),
            )
            shares = (f"{each * _operations(backbone) / peak:.0%}" for each in (plain_rate, rate))
            yield f"  share of the matrix rate, {peak / 1e9:,.0f} GFLOP/s", *shares, ""
            if ours.output["compiled"]:
                untimed = ours.seconds - timed["steps"] * ours.output["seconds"]
                yield "  start-up, with compiling", "", f"{untimed:.0f} s", ""
            memory = f"{plain.peak_gb:.2f} GB", f"{ours.peak_gb:.2f} GB"
            title = "  peak host memory" if self.is_gpu else "  peak memory"
            yield title, *memory, _ratio(ours.peak_gb / plain.peak_gb)

    def comparison(self):
        setup = {"backbone": RESNET_18, "image_size": 64, "batch_size": 16, "lr": 2e-4}
        length = {"steps": 301, "eval_every": 50}
        workers, _ = self._best_workers("throughput", setup, {"steps": 15, "warm_up": 4})
        plain = self._plain("comparison", setup, workers, length)
        settings = setup | length | self.own | {"protocol": "swad", "trials": 1}
        ours = self._nudg("compare", settings, "comparison", NUDG_CACHE=str(self.scratch / "cold cache"))
        work = f"Compare erm, erm-nu, swad, swad-nu: {RESNET_18}, 64 px, 301 steps, cold cache"
        yield work, f"{_cost(plain)}, {workers} workers", _cost(ours), _ratio(plain.seconds / ours.seconds)
        means = {row["method"]: row["mean"] for row in ours.output["rows"]}
        scores = (", ".join(f"{side[name]:.1%}" for name in means) for side in (plain.output, means))
        yield "  their accuracies", *scores, ""

    def norm(self):
        threads = torch.get_num_threads()
        torch.set_num_threads(2)
        for rows in (96, 160):
            features = torch.randn(rows, 2048, device=self.device).relu().requires_grad_()

            def with_gradient(norm, features=features):
                return lambda: torch.autograd.grad(norm(features), features)[0][0, 0].item()

            plain, ours, ratio = in_turn(
                with_gradient(lambda matrix: torch.svd(matrix).S.sum()), with_gradient(nuclear_norm), 200
            )
            times = f"{plain * 1e3:.1f} ms", f"{ours * 1e3:.1f} ms"
            yield f"The norm and its gradient, {rows}×2048", *times, _ratio(ratio)
        torch.set_num_threads(threads)

    def overhead(self):
        setup = {"backbone": RESNET_50, "image_size": 224, "batch_size": 32}
        timed = self.timed if self.is_gpu else {"steps": 2, "warm_up": 2}
        step, added = self._script("stepping", "overhead", setup | self.own, timed).output.values()
        work = f"NU and SWAD, added to an ERM step: {RESNET_50}, 96 images"
        cost = f"{added * 1e3:.1f} ms on {step * 1e3:,.0f} ms"
        yield work, "", cost, f"{added / step:.1%}"

    def predict(self):
        setup = {"backbone": RESNET_18, "image_size": 224}
        brief = {"tune": "all", "steps": 1, "batch_size": 2, "holdout_fraction": 0.01, "method": "erm"}
        run = measure([*NUDG, "train", Path(self.pacs, "photo"), *self._flags(setup | brief, "model")])
        workers, _ = self._best_workers("predict", setup, {"images": 512})
        plain = self._plain("predict", setup, workers, {})
        folder = Path(self.pacs, TARGET)
        ours = measure([*NUDG, "predict", run.output["model"], folder, "--device", self.device, "--json"])
        work = f"predict, with start-up: {RESNET_18}, {len(ours.output['predictions']):,} images of 224 px"
        yield work, f"{_cost(plain)}, {workers} workers", _cost(ours), _ratio(plain.seconds / ours.seconds)

    def cached_run(self):
        settings = {"methods": "swad-nu", "backbone": "hf:facebook/dinov2-small", "device": self.device}
        self._nudg("compare", settings | {"trials": 1}, "cached")
        ours = self._nudg("compare", settings | {"trials": 2}, "cached")
        work = "compare again for one more run on cached features, with start-up and the report"
        yield work, "", "", f"{ours.seconds:.1f} s"

    def _best_workers(self, work, setup, options):
        cores = core_count()
        counts = sorted({cores // 2, cores} if self.is_gpu else {0, 1, min(cores, 2), min(cores, 4)})
        runs = {count: self._plain(work, setup, count, options) for count in counts}
        return min(runs.items(), key=lambda item: item[1].output.get("seconds", item[1].seconds))

    def _plain(self, work, setup, workers, options):
        where = {"target": TARGET, "device": self.device, "workers": workers}
        return self._script("baseline", work, setup | where, options)

    def _script(self, name, work, setup, options):
        arguments = map(json.dumps, (setup | {"data": self.pacs}, options))
        return measure([sys.executable, Path(__file__).with_name(f"{name}.py"), work, *arguments])

    def _nudg(self, command, settings, out, **environment):
        return measure(
            [*NUDG, command, self.pacs, "--target", TARGET, *self._flags(settings, out)], **environment
        )

    def _flags(self, settings, out):
        pairs = (word for name, value in settings.items() for word in ("--set", f"{name}={value}"))
        return [*pairs, "--out", self.scratch / out, "--json"]


def _ratio(ratio):
    return f"{ratio:.2f}×"


def _cost(run):
    return f"{run.seconds:.1f} s, {run.peak_gb:.2f} GB"


def _operations(backbone):
    """Of one image's forward and backward pass."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        timm.create_model(backbone, num_classes=0).eval()(torch.empty(1, 3, 224, 224)).sum().backward()
    return counter.get_total_flops()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", help="nudg's; float32 on a CPU and auto on a GPU, by default.")
    parser.add_argument("--compile", choices=["on", "off"], default="off")
    options = parser.parse_args()
    precision = options.precision or ("auto" if options.device == "cuda" else "float32")

    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.pacs, options.device, precision, options.compile, scratch)
        machine = f"{options.device}, {core_count()} cores, torch {torch.__version__}"
        print(f"{machine}; nudg in {benchmark.compute.precision}\n")
        print("| Work | Plain | nudg | Result |\n|---|---:|---:|---:|")
        for row in options.rows:
            for cells in getattr(benchmark, row)():
                print("| " + " | ".join(cells) + " |", flush=True)
    print(f"\nThat took {(time.perf_counter() - began) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
