"""What users of the default recipe wait for, each against a baseline in the same run."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from stepping import Stepper
from timing import NUDG, in_turn, matrix_rate, measure
from torch.utils.flop_counter import FlopCounterMode

from nudg.base.device import choose_compute
from nudg.base.machine import keep_freed_memory

SIGLIP, DINOV2 = "google/siglip-base-patch16-224", "facebook/dinov2-small"
SIGLIP_OPERATIONS = 35.4e9
ROWS = ("features", "last", "scale")
PHOTOS, PHONE = 160, (4032, 3024)


class Benchmark:
    """A row yields lines: the work, the baseline's figure, ours, and the result."""

    def __init__(self, pacs, scratch):
        self.pacs, self.scratch = pacs, Path(scratch)
        self.photos = sorted(pacs.glob("photo/*/*.jpg"))[::10][:PHOTOS]

    def features(self):
        """Whole commands, from a cold process and an empty cache."""
        few = self._folder("few", self.photos[:: PHOTOS // 8], lambda file: f"{file.stat().st_size % 2}")
        model = self._nudg("train", few, "--steps", 2).output["model"]
        for name, size in (("227 px", None), ("12 megapixels", PHONE)):
            folder = self._folder(name, self.photos, lambda file: file.parent.name, size)
            script = Path(__file__).with_name("plain_features.py")
            plain = measure([sys.executable, script, SIGLIP, folder, choose_compute("cpu").precision])
            cold = {"NUDG_CACHE": str(self.scratch / f"{name} cache")}
            embedding = measure(
                [*NUDG, "embed", folder, "--unlabelled", "--out", f"{folder}.npz", "--json"], **cold
            )
            predicting, peak = (
                measure(
                    [*NUDG, "predict", model, folder, "--json"],
                    NUDG_CACHE=str(self.scratch / f"{name} cache 2"),
                ),
                matrix_rate(),
            )
            for command, ours in (("embed", embedding), ("predict", predicting)):
                yield _compared(f"{command}, {PHOTOS} JPEGs of {name}", plain.seconds, ours.seconds)
            rate = PHOTOS * SIGLIP_OPERATIONS / predicting.seconds
            yield (
                f"  predict's share of the matrix rate, {peak / 1e9:.0f} GFLOP/s",
                "",
                f"{rate / peak:.0%}",
                "",
            )
            yield "  the plain loop without its start", f"{plain.output['seconds']:.1f} s", "", ""

    def last(self):
        settings = {"backbone": DINOV2, "batch_size": 16, "images_per_class": 5, "head_start": "random"}
        steps = [Stepper(self.pacs, "erm-nu", tune=tune, **settings) for tune in ("all", "last")]
        whole, last, _ = in_turn(*steps, 4)
        yield _compared("A step of --tune last against all: DINOv2-small, 48 images", whole, last)
        shares, peak = [], matrix_rate()
        for step, seconds in zip(steps, (whole, last), strict=True):
            with FlopCounterMode(display=False) as counter:
                step()
            shares.append(f"{counter.get_total_flops() / seconds / peak:.0%}")
        yield "  share of the matrix rate", *shares, ""

    def scale(self):
        """From an empty cache. SigLIP would take hours, so one untrained block of its width stands in."""
        config = transformers.SiglipVisionConfig(num_hidden_layers=1, image_size=32, intermediate_size=768)
        transformers.SiglipVisionModel(config).save_pretrained(backbone := self.scratch / "one block")
        for file in self.pacs.glob("*/*/*.*"):
            image = Image.open(file).convert("RGB").resize((48, 48))
            forms = [image, *map(image.transpose, Image.Transpose), *map(image.rotate, (45, 135))]
            for index, form in enumerate(forms):
                for copies in (1, 10)[index > 0 :]:
                    folder = self.scratch / f"{copies} times" / file.parent.relative_to(self.pacs)
                    folder.mkdir(parents=True, exist_ok=True)
                    form.save(folder / f"{index} {file.stem}.jpg")
        once, often = (
            self._nudg(
                *("fit", self.scratch / f"{copies} times", "--backbone", backbone, "--image-size", 32),
                *("--nu", 0.01, "--lr", 6e-4, "--steps", 401, "--time-limit", 0),
                NUDG_CACHE=str(self.scratch / f"{copies} cache"),
            )
            for copies in (1, 10)
        )
        yield _compared("fit of one recipe: ten times PACS against PACS", often.seconds, once.seconds)
        yield "  peak memory, with the workers", f"{often.peak_gb:.2f} GB", f"{once.peak_gb:.2f} GB", ""

    def _folder(self, name, files, label, size=None):
        """Enlarged photos get a sensor's noise, so that they weigh what a phone's do: about 3 MB."""
        noise = size and np.random.default_rng(0).integers(0, 12, (*size[::-1], 3), np.uint8)
        for file in files:
            (copy := self.scratch / name / label(file) / file.name).parent.mkdir(parents=True, exist_ok=True)
            if size:
                pixels = np.asarray(Image.open(file).resize(size, Image.Resampling.BILINEAR))
                Image.fromarray(np.minimum(pixels, 244) + noise).save(copy, quality=92)
            else:
                shutil.copy(file, copy)
        return self.scratch / name

    def _nudg(self, *arguments, **environment):
        return measure(
            [*NUDG, *arguments, "--out", tempfile.mkdtemp(dir=self.scratch), "--json"], **environment
        )


def _compared(work, before, ours):
    return work, f"{before:.2f} s", f"{ours:.2f} s", f"{before / ours:.2f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.pacs, scratch)
        print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}\n")
        print("| Work | Baseline | nudg | Result |\n|---|---:|---:|---:|")
        for row in options.rows:
            for cells in getattr(benchmark, row)():
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
