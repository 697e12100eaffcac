"""A default model where it is used: `predict`, a second command, and the smaller exports."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import NUDG, matrix_rate, measure
from waiting import SIGLIP, SIGLIP_OPERATIONS

import nudg
from nudg.base.device import choose_compute

ROWS = ("predict", "export", "memory")


class Benchmark:
    """A row yields lines: the work, the baseline's figure, ours, and the result."""

    def __init__(self, model, images, count, scratch):
        self.model, self.scratch, self.images = model, Path(scratch), Path(scratch, "images")
        self.images.mkdir()
        files = sorted(file for file in images.rglob("*") if file.suffix in (".jpg", ".png"))
        for place, file in enumerate(np.random.default_rng(0).permutation(files)[:count]):
            shutil.copy(file, self.images / f"{place}{file.suffix}")
        self.count = min(count, len(files))

    def predict(self):
        """Whole commands, from a cold process and an empty cache."""
        compute, script = choose_compute("cpu"), Path(__file__).with_name("plain_features.py")
        plain = measure([sys.executable, script, SIGLIP, self.images, compute.precision])
        ours = self._nudg("predict", self.model, self.images)
        yield _compared(f"predict, {self.count:,} new images, {compute.precision}", plain, ours)
        peak = matrix_rate(bfloat16=compute.bfloat16)
        shares = (f"{self.count * SIGLIP_OPERATIONS / run.seconds / peak:.0%}" for run in (plain, ours))
        yield f"  share of the matrix rate, {peak / 1e9:.0f} GFLOP/s", *shares, ""
        yield _compared("monitor after that predict", ours, self._nudg("monitor", self.model, self.images))
        if compute.bfloat16:
            exact = self._nudg("predict", self.model, self.images, "--precision", "float32")
            pairs = zip(*(run.output["predictions"] for run in (ours, exact)), strict=True)
            yield (
                "  answers as in float32",
                "",
                f"{np.mean([a['label'] == b['label'] for a, b in pairs]):.1%}",
                "",
            )

    def export(self):
        def exported(kind, *checked):
            file = self.scratch / f"{kind}.onnx"
            return self._nudg("export", self.model, *checked, "--weights", kind, "--out", file).output

        whole = exported("float32")["bytes"]
        for kind in ("float16", "int8"):
            made = exported(kind, self.images)
            work = f"export, {kind}: {made['agreement']:.1%} of {made['checked']:,} answers"
            yield (
                work,
                f"{whole / 1e6:.0f} MB",
                f"{made['bytes'] / 1e6:.0f} MB",
                f"{whole / made['bytes']:.2f}×",
            )

    def memory(self):
        """SigLIP would take hours, so a small backbone stands in, which makes any growth the plainer."""
        random, folders = np.random.default_rng(0), []
        for count in (100, 1000, 10_000):
            for place in range(count):
                (folder := self.scratch / f"{count}/{place % 2}").mkdir(parents=True, exist_ok=True)
                blotches = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
                blotches.resize((224, 224)).save(folder / f"{place}.jpg")
            folders.append(folder.parent)
        small = {"backbone": "small-cnn", "tune": "adapter", "image_size": 32, "steps": 8}
        model = nudg.train(folders[0], out=self.scratch / "small", **small).model
        few, many = (self._nudg("predict", model, folder).peak_gb for folder in folders[1:])
        yield (
            "predict's peak, 1,000 and 10,000 images",
            f"{few:.2f} GB",
            f"{many:.2f} GB",
            f"{many / few:.2f}×",
        )

    def _nudg(self, *words):
        device = () if words[0] == "export" else ("--device", "cpu")
        return measure([*NUDG, *words, *device, "--json"], NUDG_CACHE=str(self.scratch / "cache"))


def _compared(work, baseline, ours):
    return (
        work,
        f"{baseline.seconds:.1f} s",
        f"{ours.seconds:.1f} s",
        f"{baseline.seconds / ours.seconds:.2f}×",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="One with the default backbone.")
    parser.add_argument("images", type=Path, help="A folder of its kind of images.")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.model, options.images, options.count, scratch)
        print("| Work | Baseline | nudg | Result |\n|---|---:|---:|---:|")
        for row in options.rows:
            for cells in getattr(benchmark, row)():
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
