"""How the models in this folder were made. Do not run it again: they stand for what users have stored.

It ran with the source of commit 2d4c758 and `tests` on PYTHONPATH, under Transformers 5.0.0 (torch 2.9.0)
and under 5.27.1 (torch 2.14.1). The weights are random. `logits.json` is what that code made of `IMAGES`.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from backbones import tiny_config
from samples import TINY, draw_photos

import nudg

IMAGES = torch.linspace(0, 400, 2 * 3 * 16 * 16).sin().square().view(2, 3, 16, 16)
SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "intermediate_size": 8}
MODELS = {
    "dinov2": ("dinov2", "adapter", SMALL),
    "dinov2-swiglu": ("dinov2", "all", SMALL | {"use_swiglu_ffn": True}),
    "dinov3": ("dinov3_vit", "adapter", SMALL),
    "swin": ("swin", "all", {"embed_dim": 4}),
    "vit": ("vit", "all", SMALL),
    "vit-msn": ("vit_msn", "adapter", SMALL),
}

if __name__ == "__main__":
    here = Path(__file__).resolve().parent / transformers.__version__
    for name, (kind, tune, changes) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            torch.manual_seed(0)
            backbone = transformers.AutoModel.from_config(tiny_config(kind, **changes))
            for parameter in backbone.parameters():  # So that no two layers could be swapped unseen.
                parameter.data += 0.3 * torch.randn_like(parameter)
            backbone.save_pretrained("backbone")
            settings = TINY | {"backbone": "./backbone", "tune": tune, "steps": 5, "adapter_width": 8}
            result = nudg.train(draw_photos(Path("photos")), out="run", **settings)
            shutil.copytree(result.model, here / name, ignore=shutil.ignore_patterns("README.md", "seen.npy"))
            (here / name / "logits.json").write_text(json.dumps(nudg.load("run")(IMAGES).tolist()) + "\n")
