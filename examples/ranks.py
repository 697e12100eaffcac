"""Ways to measure the rank of a model's features, which give very different numbers.

python examples/ranks.py IMAGES MODEL...
"""

import sys

import pandas as pd
import torch

import nudg


def measures(features):
    centred = features - features.mean(0)
    forms = {"as they are": features, "centred": centred, "standardised": centred / (centred.std(0) + 1e-6)}
    for form, matrix in forms.items():
        for rows in (32, 96, len(features)):
            part = matrix[:rows]
            yield {
                "features": form,
                "rows": len(part),
                "stable rank": nudg.stable_rank(part).item(),
                "nuclear / spectral": (nudg.nuclear_norm(part) / torch.linalg.matrix_norm(part, 2)).item(),
                "effective rank": nudg.effective_rank(part).item(),
            }


def main():
    images, *models = sys.argv[1:]
    for model in models:
        features = torch.from_numpy(nudg.load(model, "auto").embed(images))
        shuffled = features[torch.randperm(len(features), generator=torch.Generator().manual_seed(0))]
        print(f"{model}\n{pd.DataFrame(measures(shuffled)).round(1).to_string(index=False)}\n")


if __name__ == "__main__":
    main()
