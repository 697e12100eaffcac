"""Ways to measure the rank of a model's features, which give very different numbers.

python examples/ranks.py PACS/sketch runs/erm runs/erm-nu --layers layer3 layer4
"""

import argparse
import random
from pathlib import Path

import pandas as pd
import torch

import nudg

# A ResNet-50's maps hold up to 800,000 numbers for each image.
MAPPED_IMAGES = 256


def measures(features):
    centred = features - features.mean(0)
    forms = {"as they are": features, "centred": centred, "standardised": centred / (centred.std(0) + 1e-6)}
    for form, matrix in forms.items():
        for rows in (32, 96, len(features)):
            part = matrix[:rows]
            stable_rank = nudg.stable_rank(part)
            # The largest singular value. An SVD of whole maps would take minutes to find it.
            spectral_norm = (part.square().sum() / stable_rank).sqrt()
            yield {
                "features": form,
                "rows": len(part),
                "stable rank": stable_rank.item(),
                "nuclear / spectral": (nudg.nuclear_norm(part) / spectral_norm).item(),
                "effective rank": nudg.effective_rank(part).item(),
            }


def inner_features(model, files, layer):
    """A convolutional layer's maps, both whole and averaged over their positions."""
    [module] = (module for name, module in model.named_modules() if name.endswith(f".{layer}"))
    batches = []
    with module.register_forward_hook(lambda module, inputs, output: batches.append(output.float().cpu())):
        model.embed(files)
    maps = torch.cat(batches)
    return {f"{layer}, whole": maps.flatten(1), f"{layer}, averaged": maps.mean((2, 3))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, help="A folder that holds only images, at any depth.")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--layers", nargs="+", default=[], help="Also measure these convolutional layers.")
    options = parser.parse_args()
    files = sorted(path for path in options.images.rglob("*") if path.is_file())
    random.Random(0).shuffle(files)
    for folder in options.models:
        model = nudg.load(folder, "auto")
        found = {"what the head reads": torch.from_numpy(model.embed(files))}
        for layer in options.layers:
            found |= inner_features(model, files[:MAPPED_IMAGES], layer)
        rows = [{"layer": layer} | row for layer, features in found.items() for row in measures(features)]
        print(f"{folder}\n{pd.DataFrame(rows).round(1).to_string(index=False)}\n")


if __name__ == "__main__":
    main()
