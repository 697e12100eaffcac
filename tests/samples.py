"""Small data, and ways to run nudg on it."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from safetensors.torch import load_file
from typer.testing import CliRunner

from nudg.base.device import choose_compute
from nudg.base.errors import Interrupted
from nudg.cli.app import app
from nudg.data.loading import DataSpec, inspect_data
from nudg.methods.registry import load_methods
from nudg.planning.planner import plan_run
from nudg.training.setup import Setup
from nudg.training.trainer import Trainer

PROJECT = Path(__file__).parents[1]
DOMAINS, CLASSES = ("lab", "shop", "yard"), ("cup", "mug", "pot")
TINY = {
    "backbone": "small-cnn",
    "tune": "all",
    "image_size": 16,
    "augment": "crop",
    "batch_size": 6,
    "lr": 3e-3,
    "steps": 21,
    "eval_every": 4,
    "nu_delay": 2,
    "device": "cpu",
    "precision": "float32",
}
TRAINED_METHODS = {name: kind for name, kind in load_methods().items() if not kind.fixed_settings}
needs_cuda = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]


def flags(**settings):
    return [word for name, value in (TINY | settings).items() for word in ("--set", f"{name}={value}")]


def picture(seed, channel=0, brightness=0, size=(24, 24), tint=80, spread=130):
    """Smooth blotches, unlike those of any other seed, tinted in one channel."""
    blotches = np.random.default_rng(seed).integers(0, spread, (4, 4, 3)) + brightness
    blotches[..., channel] += tint
    return Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# sRGB's (200, 60, 40), by the matrix in CSS Color 4.
P3_RED = (185, 71, 50)


def display_p3(name):
    """A colour profile with sRGB's curves and P3's primaries. The name has at most 13 letters."""
    profile = bytearray(SRGB.replace(*(it.ljust(13).encode("utf-16-be") for it in ("sRGB built-in", name))))
    primaries = (0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
    for tag, primary in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        start = int.from_bytes(profile[profile.index(tag) + 4 :][:4]) + 8
        profile[start : start + 12] = (np.array(primary) * 2**16).astype(">i4").tobytes()
    return bytes(profile)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def draw_photos(root, domains=DOMAINS, classes=CLASSES, count=12, **looks):
    for place, domain in enumerate(domains):
        for kind, label in enumerate(classes):
            for index in range(count):
                save(
                    picture([place, kind, index], kind % 3, 8 * place, **looks),
                    root / domain / label / f"{index:02d}.png",
                )
    return root


def write_manifest(photos, path, **columns):
    """Each further column is a function of an image's domain, class and number."""
    lines = [",".join(["path", "label", "domain", *columns])]
    for file in sorted(photos.glob("*/*/*.png")):
        domain, label = file.parts[-3:-1]
        lines.append(
            ",".join(
                [
                    str(file),
                    label,
                    domain,
                    *(cell(domain, label, int(file.stem)) for cell in columns.values()),
                ]
            )
        )
    path.write_text("\n".join(lines) + "\n")
    return path


def catalog_of(data, **options):
    return inspect_data(DataSpec.of(data, **options))


def assemble(data, method="erm", targets=(), sources=(), **settings):
    """A trainer whose steps a test makes itself, in any order."""
    catalog = catalog_of(data)
    plan = plan_run(
        DataSpec.of(data), catalog.outline, method, TINY | settings, targets=targets, sources=sources
    )
    compute = choose_compute(plan.settings.device, plan.settings.precision)
    setup = Setup(plan, catalog, plan.split(catalog), compute)
    trainer = setup.trainer(setup.new_network())
    trainer.evaluator = setup.evaluator
    trainer.batch = lambda step: next(trainer.batches(range(step, step + 1)))
    return trainer


def cli(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def refusal(*arguments):
    """The message of a command that ends as a user's mistake."""
    return cli(*arguments, status=2).stderr.partition("Error: ")[2]


def start(*arguments):
    command = [sys.executable, "-m", "nudg", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@contextmanager
def stopped_at(step, number=signal.SIGTERM):
    """Expect a run in this process, and send it a signal during that step."""
    original = Trainer._update

    def update(self, batch):
        if batch.step == step:
            signal.raise_signal(number)
        original(self, batch)

    with mock.patch.object(Trainer, "_update", update), pytest.raises(Interrupted):
        yield


def weights(run):
    return load_file(Path(run, "model", "model.safetensors"))


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
