"""`nudg inspect` against merely decoding the same images, and how it grows with their number."""

import argparse
import io
import multiprocessing
import sys
import tempfile
from pathlib import Path

from PIL import Image
from timing import NUDG, measure

from nudg.base.machine import core_count


def decode(path):
    Image.open(path).convert("RGB")


def decode_all(folder):
    with multiprocessing.Pool(core_count()) as pool:
        pool.map(decode, list(folder.glob("*/*/*")), chunksize=64)
    print("{}")


def inspect_twice(folder):
    with tempfile.TemporaryDirectory() as cache:
        return [measure([*NUDG, "inspect", folder, "--json"], NUDG_CACHE=cache) for _ in range(2)]


def add_images(folder, numbers):
    import numpy as np

    for number in numbers:
        blotches = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
        Image.fromarray(blotches).resize((64, 64)).save(content := io.BytesIO(), "JPEG")
        path = folder / f"domain{number % 4}" / f"class{number % 25}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.getvalue())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--decode-only", action="store_true", help="Be the baseline's process.")
    options = parser.parse_args()
    if options.decode_only:
        decode_all(options.pacs)
        return

    baseline = [sys.executable, __file__, options.pacs, "--decode-only"]
    before, (cold, warm), after = measure(baseline), inspect_twice(options.pacs), measure(baseline)
    decoding = (before.seconds + after.seconds) / 2
    print(f"PACS, {core_count()} cores: decoding {decoding:.1f} s; inspect {cold.seconds:.1f} s", end=" ")
    print(f"({cold.seconds / decoding:.2f} times); a second start {warm.seconds:.1f} s")

    with tempfile.TemporaryDirectory() as scratch:
        for have, size in zip([0, *options.sizes], options.sizes, strict=False):
            add_images(Path(scratch), range(have, size))
            cold, warm = inspect_twice(scratch)
            print(f"{cold.output['images']:,} images: {cold.seconds:.1f} s, {cold.peak_gb:.2f} GB", end="; ")
            print(f"a second start {warm.seconds:.1f} s")


if __name__ == "__main__":
    main()
