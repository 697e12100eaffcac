"""A trained model of features, or of a Dataset's tensors."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from nudg.base.errors import UsageError
from nudg.data.dataset_reader import as_tensor
from nudg.data.form import Form
from nudg.data.sources.feature_arrays import is_feature_file
from nudg.data.sources.feature_file import read_unlabelled
from nudg.heads.zero_shot import FEATURE_NORM
from nudg.models.classifier import Classifier, Found, StrPath, inputs_of
from nudg.models.networks import Network
from nudg.models.scaling import Scaling
from nudg.models.tuning.adapter import ResidualAdapter

# Between data sets, one SigLIP's mean rows have cosines over 0.5, and the two SigLIPs' under 0.05.
_WIDE, _SHARED, _RIGHT_ANGLE = 256, 0.6, 0.15


class ArrayClassifier(Classifier):
    """Calling it maps a batch of inputs, as the training data had them, to logits. It scales them itself."""

    def __init__(
        self, network: Network, classes: Sequence[str], form: Form, scaling: Scaling | None, **common: Any
    ) -> None:
        super().__init__(network, classes, **common)
        self.form = form
        self.scaling = scaling or nn.Identity()

    def preprocess(self, inputs: Tensor) -> Tensor:
        return self.scaling(inputs)

    def preprocessing(self) -> dict[str, Any]:
        form, is_scaled = self.form, isinstance(self.scaling, Scaling)
        return {"kind": form.kind, "shape": form.shape, "dtype": form.dtype, "is_scaled": is_scaled}

    def refuse_other_backbone(self, features: NDArray[np.float32], source: object) -> None:
        """Two backbones can give rows of one width, on which the other's head answers at random.

        A backbone's rows share a direction, whatever they show. Another's lie at right angles to it.
        """
        adapter = self.network.featurizer
        if not isinstance(adapter, ResidualAdapter) or isinstance(self.scaling, Scaling) or not len(features):
            return
        known, given = adapter.branch.mean.cpu() / FEATURE_NORM, normalize(torch.from_numpy(features)).mean(0)
        is_telling = len(known) >= _WIDE and min(known.norm(), given.norm()) > _SHARED
        if is_telling and cosine_similarity(known, given, 0).abs() < _RIGHT_ANGLE:
            raise UsageError(
                f"The features of {source} are from another backbone than those that trained this model. "
                "Give `nudg embed` the --backbone that made those."
            )

    def _find(self, given: Any, path_column: str | None, image_root: StrPath | None) -> Found:
        if isinstance(given, Tensor | np.ndarray):
            given = [given] if tuple(given.shape) == self.form.shape else given
        elif hasattr(given, "to_numpy"):  # Iterating a table gives the names of its columns.
            given = given.to_numpy()
        sources = [given] if isinstance(given, str | os.PathLike) else inputs_of(given)
        return [pair for source in sources for pair in self._examples_in(source, path_column)]

    def _examples_in(self, source: Any, path_column: str | None) -> Iterator[tuple[str | None, Tensor]]:
        refusal = f"This model takes {self.form}, and"
        if not isinstance(source, str | os.PathLike):
            try:
                example = as_tensor(source)
            except (TypeError, ValueError) as error:
                raise UsageError(f"{refusal} was given a {type(source).__name__} that is not one.") from error
            if tuple(example.shape) != self.form.shape:
                raise UsageError(f"{refusal} was given an example of shape {tuple(example.shape)}.")
            if example.is_floating_point() and "int" in self.form.dtype and example.frac().any():
                raise UsageError(f"{refusal} was given an example with fractions in it.")
            yield None, example
            return
        if not is_feature_file(Path(source)):
            raise UsageError(f"{refusal} {source} is no file of features. `nudg embed` makes one of images.")
        names, features = read_unlabelled(Path(source), path_column)
        if features.shape[1:] != self.form.shape:
            raise UsageError(f"{refusal} {source} has rows of {features.shape[1]}.")
        self.refuse_other_backbone(features, source)
        yield from zip(names, torch.from_numpy(features), strict=True)

    def _stack(self, examples: list[Any]) -> tuple[Tensor, None]:
        return torch.stack(examples).to(self.device, getattr(torch, self.form.dtype)), None
