"""Flags that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nudg.base.errors import UsageError
from nudg.base.ownership import refuse_inside, require_replaceable
from nudg.base.seeds import seed_hash

PAGE_SUFFIXES = (".html", ".htm")

Data = Annotated[
    str,
    Argument(help="A folder, archive, manifest, file of features, hf:owner/name, or a name such as digits."),
]
Model = Annotated[Path, Argument(help="A model folder, or the run folder that holds it.")]
Page = Annotated[Path | None, Option(help="An HTML file or a folder for the page; by default the cache.")]
OwnBackbone = Annotated[
    str | None, Option(help="If the model was trained from a network of your own.", metavar="FILE.py:NAME")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help="Of the backbone: auto (as in training), float32 or bfloat16.")]
PathColumn = Annotated[str | None, Option(help="A manifest's column of paths.")]
ImageRoot = Annotated[Path | None, Option(help="Where a manifest's images are.")]
SubjectColumn = Annotated[str | None, Option(help="A table's column of patients or videos; or none.")]
Trial = Annotated[int | None, Option(help="Chooses the split and the seeds; 0 by default.")]
Workers = Annotated[int | None, Option(help="Jobs at a time; 0 runs them in this process.")]
Plugins = Annotated[list[Path] | None, Option(help="A Python file with your own methods. Repeatable.")]


def _data(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Data", show_default=False)


def _training(text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Training", show_default=False, **more)


@dataclass
class DataFlags:
    data_dir: Annotated[Path | None, _data("Where named benchmarks are, as in DomainBed.")] = None
    path_column: Annotated[str | None, _data("The column of paths or images.")] = None
    label_column: Annotated[str | None, _data("The column of classes.")] = None
    domain_column: Annotated[str | None, _data("The column of domains.")] = None
    group_column: Annotated[str | None, _data("The column of groups, or several joined by commas.")] = None
    split_column: Annotated[str | None, _data("The column of train, validation and test; or none.")] = None
    subject_column: Annotated[
        str | None,
        _data("The column of patients or videos, which no split divides; or none. patient_id is found."),
    ] = None
    layout: Annotated[
        str | None,
        _data(
            "The folders above an image, from domain, class, split, subject and _: class/domain. "
            "It may end in a pattern for the files' names: 'domain/{class}_*'."
        ),
    ] = None
    image_root: Annotated[Path | None, _data("Where a table's images are.")] = None
    exclude_label: Annotated[list[str] | None, _data("A label whose images are left out. Repeatable.")] = None

    def arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value}
        columns = {name.removesuffix("_column"): given.pop(name) for name in list(given) if "_column" in name}
        return given | {"columns": columns or None}


@dataclass
class TrainingFlags:
    target: Annotated[list[str] | None, _training("A domain to hold out. Repeatable.")] = None
    source: Annotated[
        list[str] | None, _training("A domain to train on. Repeatable; all others by default.")
    ] = None
    protocol: Annotated[str | None, _training("nudg (the default), domainbed or swad.")] = None
    backbone: Annotated[
        str | None, _training("A timm name, hf:owner/name, a local folder, or FILE.py:NAME.")
    ] = None
    tune: Annotated[
        str | None, _training("An adapter on frozen features, the last blocks, or all weights.")
    ] = None
    describe: Annotated[Path | None, _training('A file of lines such as "tee: a short-sleeved T-shirt".')] = (
        None
    )
    image_size: Annotated[int | None, _training("Side of the square that the network sees.")] = None
    steps: Annotated[int | None, _training("Number of updates.")] = None
    eval_every: Annotated[int | None, _training("Steps between evaluations.")] = None
    batch_size: Annotated[int | None, _training("Images from each domain in a step.")] = None
    lr: Annotated[float | None, _training("Learning rate.")] = None
    nu: Annotated[
        str | None, _training("Weight of the nuclear norm; compare and fit take a list.", metavar="WEIGHT")
    ] = None
    device: Annotated[str | None, _training("auto, cpu, cuda, cuda:N or mps.")] = None
    checkpoint_every: Annotated[float | None, _training("Seconds between checkpoints.")] = None
    set: Annotated[list[str] | None, _training("Any other setting. Repeatable.", metavar="KEY=VALUE")] = None
    config: Annotated[Path | None, _training("A TOML file of settings, which flags beat.")] = None
    plugin: Annotated[list[Path] | None, _training("A Python file with your own methods. Repeatable.")] = None
    out: Annotated[Path | None, _training("Where to write. Repeat a command to resume it.")] = None

    def arguments(self) -> dict[str, Any]:
        others = pairs("--set", self.set)
        if "data" in others:
            raise UsageError("The data is not a setting. Give it as the command's argument.")
        return others | {
            name: value for name, value in vars(self).items() if value is not None and name != "set"
        }


@dataclass
class ModelAndInputs:
    """What the commands for unlabelled data have in common."""

    model: Model
    paths: Annotated[
        list[Path], Argument(help="Image files, folders, archives, manifests or files of features.")
    ]
    path_column: PathColumn = None
    image_root: ImageRoot = None
    backbone: OwnBackbone = None
    device: Device = "auto"

    def __post_init__(self) -> None:
        if not any(path.exists() for path in self.paths):
            raise UsageError(f"There is no file or folder {self.paths[0]}.")

    @property
    def places(self) -> list[Path]:
        """Those that must not be written to."""
        return [*self.paths, self.image_root] if self.image_root else self.paths

    @property
    def page_name(self) -> str:
        return f"{seed_hash(self.model.resolve(), [path.resolve() for path in self.paths]):08x}.html"

    def no_images(self) -> UsageError:
        return UsageError(f"There are no images in {', '.join(map(str, self.paths))}.")


@dataclass
class LabelFlags:
    labels: Annotated[
        Path | None,
        Option(help="A table with a path and a label for some of them, or a folder of class folders."),
    ] = None
    label_column: Annotated[str | None, Option(help="That table's column of classes.")] = None
    subject_column: SubjectColumn = None

    def arguments(self) -> dict[str, Any]:
        columns = {"label": self.label_column, "subject": self.subject_column}
        return {"labels": self.labels, "columns": {role: name for role, name in columns.items() if name}}


def page_file(out: Path | None, usual_name: str, data: Sequence[Path] = ()) -> Path | None:
    if out is None:
        return None
    out = out.expanduser()
    file = out / usual_name if out.is_dir() or not out.suffix else out
    if file.suffix.lower() not in PAGE_SUFFIXES:
        raise UsageError(f"--out is for the HTML page, and {file} is not named as one. End it in .html.")
    refuse_inside(data, file)
    return require_replaceable(file)


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    found = {}
    for pair in values or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes key=value, not '{pair}'.")
        found[name.strip().replace("-", "_")] = value.strip()
    return found


def call_arguments(flags: TrainingFlags, data_flags: DataFlags, **own: Any) -> dict[str, Any]:
    """Keyword arguments for `nudg.train` and its fellows."""
    given = {**data_flags.arguments(), **own}
    return flags.arguments() | {name: value for name, value in given.items() if value is not None}
