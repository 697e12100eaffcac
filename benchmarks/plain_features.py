"""The loop that Transformers' documentation gives for a model's features, with its own image processor."""

import json
import sys
import time
from pathlib import Path

import torch
import transformers
from PIL import Image

name, folder, precision = sys.argv[1:]
dtype = getattr(torch, precision)
processor = transformers.AutoImageProcessor.from_pretrained(name)
model = transformers.AutoModel.from_pretrained(name, dtype=dtype)
files, began = sorted(Path(folder).rglob("*.*")), time.perf_counter()
with torch.no_grad():
    for start in range(0, len(files), 16):
        images = [Image.open(file).convert("RGB") for file in files[start : start + 16]]
        model.get_image_features(**processor(images=images, return_tensors="pt").to(dtype))
print(json.dumps({"seconds": time.perf_counter() - began}))
