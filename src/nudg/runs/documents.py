"""What the JSON documents of runs, comparisons, fits, adaptations and students must at least hold."""

from typing import Any

import pydantic
from pydantic import BaseModel, FiniteFloat

# A line of metrics.jsonl, or a part of a result.
Record = dict[str, Any]


class _Data(BaseModel):
    name: str
    benchmark: str | None
    location: str
    data_dir: str | None
    columns: dict[str, str]
    fingerprint: str
    images: int
    domains: list[str]
    folds: list[str]
    kind: str
    exclude_label: list[str]


class _Identity(BaseModel):
    method: str
    targets: list[str]
    sources: list[str]
    trial: int
    draw: int
    protocol: str
    backbone: str
    steps: int
    nu: float


class _Request(BaseModel):
    settings: _Identity
    given: list[str]
    data: _Data


class SettingsDocument(_Request):
    plugins: list[str]
    weights: str


class ComparisonDocument(BaseModel):
    methods: list[str]
    data: dict[str, _Request]


class _Recipe(BaseModel, extra="forbid"):
    style: str
    method: str
    settings: dict[str, Any]


class FitDocument(_Request):
    weights: list[float]
    recipes: list[_Recipe] = pydantic.Field(min_length=1)
    required: int = pydantic.Field(ge=1)
    baselines: list[_Recipe]
    time_limit: FiniteFloat
    notes: list[str]
    holds_out_pairs: bool


class AdaptationDocument(BaseModel):
    adapted_from: str
    kept_old_head: bool


class DistillationDocument(BaseModel):
    """`steps` is there once the training is planned, and `result` once it is finished."""

    asked: dict[str, str | float]
    steps: pydantic.PositiveInt | None = None
    result: dict[str, Any] | None = None


class _Scores(BaseModel):
    accuracy: FiniteFloat
    oracle: FiniteFloat | None


class _Target(_Scores):
    images: int
    unseen_classes: dict[str, int]
    stable_rank: float
    spectrum: list[float]


class _Candidate(BaseModel):
    step: int | None
    score: FiniteFloat
    held_out: dict[str, _Scores]


class ResultDocument(BaseModel):
    method: str
    validation_accuracy: FiniteFloat | None
    validation: dict[str, Any] | None
    target_accuracy: dict[str, FiniteFloat]
    stable_rank: float
    steps_trained: int
    chosen_step: int | None
    averaged_steps: tuple[int, int] | None
    warnings: list[str]
    departures: list[str]
    notes: list[str]
    input_notes: list[str]
    rare_classes: list[str]
    split: str
    stress: dict[str, Any] | None
    targets: dict[str, _Target]
    candidates: list[_Candidate] = pydantic.Field(min_length=1)


class FitResultDocument(ResultDocument):
    baselines: dict[str, FiniteFloat]
    estimate: dict[str, Any] | None
    recipes: list[dict[str, Any]]
    stressed_recipes: list[dict[str, Any]]
    dropped: list[dict[str, Any]]
    review: dict[str, Any] | None
