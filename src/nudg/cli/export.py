"""`nudg export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nudg.base.errors import UsageError, unknown
from nudg.base.ownership import refuse_inside, require_replaceable
from nudg.base.progress import log
from nudg.cli.console import say, say_json
from nudg.cli.options import ImageRoot, Model, OwnBackbone, PathColumn


def export(
    model: Model,
    paths: Annotated[
        list[Path] | None, Argument(help="Images on which to check that the file keeps the answers.")
    ] = None,
    out: Annotated[Path | None, Option(help="A file or a folder; by default model.onnx in MODEL.")] = None,
    kind: Annotated[str, Option("--format", help="onnx.")] = "onnx",
    weights: Annotated[str, Option(help="float32; float16, for half the size; or int8, for a quarter.")] = (
        "float32"
    ),
    novelty: Annotated[bool, Option("--novelty", help="Add each input's novelty as an output.")] = False,
    features: Annotated[bool, Option("--features", help="Add its features as an output.")] = False,
    path_column: PathColumn = None,
    image_root: ImageRoot = None,
    backbone: OwnBackbone = None,
) -> None:
    """Write a model as one file that runs without nudg, and check that it answers the same."""
    from nudg.models.classifier import BATCH_CAVEAT
    from nudg.models.onnx_export import ENOUGH_TO_CHECK, WEIGHTS, export_onnx, output_names
    from nudg.models.saving import find_model, load_with_cache, read_card

    if kind.lower() != "onnx":
        raise unknown("format", kind, ["onnx"])
    if weights not in WEIGHTS:
        raise unknown("kind of weights", weights, WEIGHTS)
    for path in (path for path in paths or () if not path.exists()):
        raise UsageError(f"There is no file or folder {path} to check on. To name the export, give --out.")
    folder, out = find_model(model), (out or model).expanduser()
    file = require_replaceable(out / "model.onnx" if out.is_dir() or not out.suffix else out)
    refuse_inside(filter(None, [*(paths or ()), image_root]), file)
    classifier = load_with_cache(folder, "cpu", backbone, "float32")
    inputs = classifier._find(paths, path_column, image_root) if paths else []
    if paths and not inputs:
        raise UsageError(f"There are no images in {', '.join(map(str, paths))}.")
    if classifier.network.predicts_from_batch:
        log.warning(BATCH_CAVEAT)
    further = [name for name, is_asked in (("novelty", novelty), ("features", features)) if is_asked]
    made = export_onnx(classifier, read_card(folder), file, further, weights, inputs)

    about = {
        key: value for key, value in classifier.preprocessing().items() if key in ("image_size", "shape")
    }
    size, form = file.stat().st_size, classifier.form
    say_json({"file": file, "bytes": size, "classes": classifier.classes, **about, **made._asdict()})
    shape = "×".join(map(str, ["batch", *classifier.example(1).shape[1:]]))
    say(f"Wrote {file} ({size / 1e6:.1f} MB).")
    say(f"On random inputs, its logits are within {made.difference:.1e} of PyTorch's.")
    if made.checked:
        say(f"It gives the model's answer for {made.agreement:.1%} of {made.checked:,} of your {form.noun}s.")
    if weights != "float32" and made.checked < ENOUGH_TO_CHECK:
        log.warning("To tell how many answers it changes, give %d or more after MODEL.", ENOUGH_TO_CHECK)
    values = "RGB in [0, 1]" if form.is_images else f"{form.kind}, unscaled"
    outputs = ", ".join(output_names(classifier, ["logits", *further]))
    say(f"It takes {form.dtype} {values}, of shape {shape}, and gives {outputs}.")
    say("Its metadata has the class names.")
