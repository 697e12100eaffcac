"""A model as one ONNX file, which is kept only if onnxruntime answers as PyTorch does."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import interpolate

from nudg.base.errors import RunError, UsageError, first_line, import_extra
from nudg.base.machine import core_count
from nudg.base.ownership import MARK, write_output
from nudg.data.cache.store import Keys
from nudg.data.images.levels import DEPTHS
from nudg.data.images.views import JPEG_MARGIN
from nudg.models.classifier import Classifier, Found
from nudg.models.image_classifier import ImageClassifier

_OPSET = 18
# How far an output may differ with each kind, as a share of the largest one, or of 1 if they are all smaller.
WEIGHTS = {"float32": 1e-3, "float16": 0.02, "int8": 0.2}
_LARGEST_FILE = 2**31
ENOUGH_TO_CHECK, _MOST_CHECKED, _MOST_CHANGED = 100, 1000, 0.01
_WIDER_OR_CHECKED = f" That was on random inputs. Give {ENOUGH_TO_CHECK} of your own, or wider --weights."

Array = NDArray[Any]
Runner = Callable[[Tensor], list[Array]]


class _Chosen(nn.Module):
    def __init__(self, model: Classifier, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, list(names)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model.outputs(inputs)
        return tuple(outputs[name] for name in self.names)


class Export(NamedTuple):
    """
    Attributes:
        difference: The largest between the file's logits and the model's, on random inputs.
        checked: How many of the user's inputs both answered. `agreement` is the share answered alike.
    """

    difference: float
    checked: int = 0
    agreement: float | None = None


def export_onnx(
    model: Classifier,
    card: str,
    path: Path,
    further: Sequence[str] = (),
    weights: str = "float32",
    inputs: Found = (),
) -> Export:
    """
    Args:
        further: Outputs to follow the logits: `novelty`, `features` or both.
        inputs: The user's, on which the file must keep the model's answers.
    """
    import_extra("onnxruntime", "onnx", "Exporting")
    import_extra("onnxscript", "onnx", "Exporting")
    if sum(tensor.nbytes for tensor in model.state_dict().values()) >= _LARGEST_FILE:
        raise RunError("This model is over the 2 GB that one ONNX file can hold. Use a smaller --backbone.")
    chosen = _Chosen(model, ["logits", *further]).eval()
    with torch.no_grad():
        expected = _joined([chosen(each) for each in _batches(model)])
    graph = _convert(chosen)
    graph.producer_name = MARK
    for key, value in _metadata(model, card).items():
        graph.metadata_props.add(key=key, value=value.encode(errors="backslashreplace").decode())
    run = _runner(model, content := graph.SerializeToString())
    found = _joined([*map(run, _batches(model))])
    # Rounding can move an input past one or two quantiles.
    slack = {"novelty": 2 / len(model.required_reference().distances)} if "novelty" in further else {}

    def require_near(tolerance: float, advice: str = "") -> None:
        for name, theirs, ours in zip(chosen.names, found, expected, strict=True):
            allowed = tolerance * max(1, np.abs(ours).max()) + slack.get(name, 0)
            if not (difference := np.abs(theirs - ours).max()) <= allowed:
                raise RunError(
                    f"The export's {name} and the model's differ by {difference:.2g}, so it was not kept."
                    + advice
                )

    require_near(WEIGHTS["float32"])
    if weights != "float32":
        from nudg.models.onnx_weights import pack_weights  # It needs the extra.

        pack_weights(graph.graph, weights)
        run = _runner(model, content := graph.SerializeToString())
        found = _joined([*map(run, _batches(model))])
    checked = _check_answers(chosen, run, inputs, WEIGHTS[weights], slack) if inputs else ()
    made = Export(float(np.abs(found[0] - expected[0]).max()), *checked)
    if weights != "float32" and made.checked < ENOUGH_TO_CHECK:  # Real ones are the better judge.
        require_near(WEIGHTS[weights], _WIDER_OR_CHECKED)
    with write_output(path) as file:
        file.write(content)
    return made


def _runner(model: Classifier, content: bytes) -> Runner:
    runtime = import_extra("onnxruntime", "onnx", "Exporting")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = core_count()
    session = cache(lambda: runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"]))

    def run(batch: Tensor) -> list[Array]:
        try:
            return session().run(None, {input_name(model): batch.contiguous().numpy()})
        except Exception as error:  # Its errors share no base class.
            raise RunError(
                f"onnxruntime cannot run the export, so it was not kept: {first_line(error)}"
            ) from error

    return run


def _joined(batches: Sequence[Sequence[Any]]) -> list[Array]:
    return [np.concatenate(output) for output in zip(*batches, strict=True)]


def _check_answers(
    chosen: _Chosen, run: Runner, inputs: Found, tolerance: float, slack: Mapping[str, float]
) -> tuple[int, float]:
    """An answer is the same if its label is, and any further output is near."""
    model = chosen.model

    def compared(batch: Tensor, keys: Keys | None) -> dict[str, Tensor]:
        ours, (logits, *further) = model.outputs(batch, keys), map(torch.from_numpy, run(batch))
        is_same = (ours["logits"].argmax(1) == logits.argmax(1)) & logits.isfinite().all(1)
        for name, theirs in zip(chosen.names[1:], further, strict=True):
            size, error = (
                it.reshape(len(batch), -1).abs().amax(1) for it in (ours[name], ours[name] - theirs)
            )
            is_same &= error <= tolerance * size.clamp_min(1) + slack.get(name, 0)
        return {"is_usable": ours["logits"].isfinite().all(1), "is_same": is_same}

    sample = [inputs[place] for place in np.random.default_rng(0).permutation(len(inputs))[:_MOST_CHECKED]]
    rows = [row for _, row in model._each(compared, sample, "Checking the export")]
    same = [bool(row["is_same"]) for row in rows if not isinstance(row, str) and row["is_usable"]]
    if not same:
        raise UsageError(f"The model can answer none of these {model.form.noun}s. `nudg predict` says why.")
    if (changed := same.count(False)) > _MOST_CHANGED * len(same):
        raise RunError(
            f"The export changes {changed:,} of {len(same):,} answers, which is over {_MOST_CHANGED:.0%}, so "
            "it was not kept. Wider --weights change fewer."
        )
    return len(same), 1 - changed / len(same)


def input_name(model: Classifier) -> str:
    return "inputs" if model.form.kind == "tensors" else model.form.kind


def output_names(model: Classifier, outputs: Sequence[str]) -> list[str]:
    """A model of features has an input of that name already."""
    return [f"learnt_{name}" if name == input_name(model) else name for name in outputs]


def _convert(chosen: _Chosen) -> Any:
    model = chosen.model
    try:
        with _quiet_exporter():
            program: Any = torch.onnx.export(
                chosen,
                (model.example(2),),
                input_names=[input_name(model)],
                output_names=output_names(model, chosen.names),
                dynamic_shapes=({0: "batch"},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise RunError(f"{model.backbone_config.name} cannot be exported to ONNX: {cause}") from error
    for node in program.model.graph.all_nodes():  # Their notes hold stack traces, with this machine's paths.
        node.metadata_props.clear()
    return program.model_proto


def _metadata(model: Classifier, card: str) -> dict[str, str]:
    common = {"classes": json.dumps(model.classes), "model_card": card}
    confidences = "The softmax of the logits gives calibrated confidences."
    if not isinstance(model, ImageClassifier):
        return common | {
            "preprocessing": f"Give a batch of {model.form}, as the training data had them. {confidences}"
        }
    size = model.image_size
    side = round(size / model.center_crop)
    crop = f", keep the central {size}×{size}" if side != size else ""
    return common | {
        "image_size": str(size),
        "levels": json.dumps({name: own for name, own in (model.levels or {}).items() if name in DEPTHS}),
        "preprocessing": (
            "Decode a JPEG at the smallest of 1/8, 1/4, 1/2 and its full size that leaves both sides "
            f"{JPEG_MARGIN * side} pixels long, as Pillow's `draft` does. Turn the image upright, and make "
            "it 8-bit sRGB: apply its colour profile, scale deeper values (from black to white, "
            "where `levels` gives those for their depth, or else by the bits that they use), "
            "and lay any transparency over white. "
            f"Resize it to {side}×{side} (bilinear, antialiased){crop}, and divide by 255. "
            f"Give float32 of shape batch×3×{size}×{size}. {confidences}"
        ),
    }


def _batches(model: Classifier) -> Iterator[Tensor]:
    """Random inputs, in batches of other lengths than the one that was traced. Images are blotches."""
    random = torch.Generator().manual_seed(0)
    for count, blotches in ((1, 3), (3, 8), (5, 32)):
        example = model.example(count)
        if model.form.is_images:
            coarse = torch.rand(count, 3, blotches, blotches, generator=random)
            yield interpolate(coarse, example.shape[2:], mode="bilinear")
        elif example.is_floating_point():
            yield example.normal_(generator=random)
        else:  # Indices, of which only the first few are sure to exist.
            yield example.random_(2, generator=random)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Its warnings are about its own workings, and the result is checked anyway."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
