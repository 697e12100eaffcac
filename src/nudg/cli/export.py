"""`nudg export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nudg.base.errors import unknown
from nudg.base.ownership import require_replaceable
from nudg.base.progress import log
from nudg.cli.console import say, say_json
from nudg.cli.options import Model, OwnBackbone


def export(
    model: Model,
    out: Annotated[Path | None, Option(help="A file or a folder; by default model.onnx in MODEL.")] = None,
    kind: Annotated[str, Option("--format", help="onnx.")] = "onnx",
    novelty: Annotated[bool, Option("--novelty", help="Add each input's novelty as an output.")] = False,
    features: Annotated[bool, Option("--features", help="Add its features as an output.")] = False,
    backbone: OwnBackbone = None,
) -> None:
    """Write a model as one file that runs without nudg, and check that it answers the same."""
    from nudg.models.classifier import BATCH_CAVEAT
    from nudg.models.onnx_export import export_onnx, output_names
    from nudg.models.saving import CARD, find_model, load

    if kind.lower() != "onnx":
        raise unknown("format", kind, ["onnx"])
    folder, out = find_model(model), (out or model).expanduser()
    file = require_replaceable(out / "model.onnx" if out.is_dir() or not out.suffix else out)
    classifier = load(folder, backbone=backbone)
    if classifier.network.predicts_from_batch:
        log.warning(BATCH_CAVEAT)
    card = (folder / CARD).read_text(encoding="utf-8", errors="replace") if (folder / CARD).exists() else ""
    further = [name for name, is_asked in (("novelty", novelty), ("features", features)) if is_asked]
    difference = export_onnx(classifier, card, file, further)

    about = {
        key: value for key, value in classifier.preprocessing().items() if key in ("image_size", "shape")
    }
    say_json({"file": file, "classes": classifier.classes, **about, "difference": difference})
    megabytes, form = file.stat().st_size / 1e6, classifier.form
    shape = "×".join(map(str, ["batch", *classifier.example(1).shape[1:]]))
    say(f"Wrote {file} ({megabytes:.1f} MB). Its logits are within {difference:.1e} of PyTorch's.")
    values = "RGB in [0, 1]" if form.is_images else f"{form.kind}, unscaled"
    outputs = ", ".join(output_names(classifier, ["logits", *further]))
    say(f"It takes {form.dtype} {values}, of shape {shape}, and gives {outputs}.")
    say("Its metadata has the class names.")
