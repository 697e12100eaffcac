"""A method of your own: nudg train DATA --plugin examples/spectral_decoupling.py --method swad-sd-nu"""

from torch.nn.functional import cross_entropy

import nudg


class SpectralDecoupling(nudg.Method):
    """Penalise large logits, so that one easy feature cannot starve the others of gradient."""

    name = "sd"
    paper = "Pezeshki et al., NeurIPS 2021"

    class Settings(nudg.Method.Settings):
        sd_weight: float = nudg.setting(0.1, "Weight of the penalty", lambda rng: 10 ** rng.uniform(-5, -1))

    def loss(self, features, batch):
        logits = self.network.head(features)
        return cross_entropy(logits, batch.labels) + self.settings.sd_weight * logits.square().mean()
