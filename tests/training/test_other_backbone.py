import numpy as np
from samples import cli, refusal

import nudg


def test_features_of_one_width_from_another_backbone_are_refused():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    own, other, site, sign = random.normal(size=(4, 256))
    for name, shared in {"own": own, "site": own + 1.5 * site, "other": other}.items():
        features = shared + 0.3 * (labels[:, None] * sign + random.normal(size=(60, 256)))
        np.savez(name, features=features, labels=labels)
    nudg.train("own.npz", steps=5, out="run")
    for command in ("predict", "evaluate"):
        cli(command, "run", "site.npz")
        assert "another backbone" in refusal(command, "run", "other.npz")
