"""Every setting of a run. The defaults here are the paper's; a protocol says where others differ."""

import math
from typing import Literal

from nudg.base.schema import Settings, setting
from nudg.base.seeds import seed_hash


class RunSettings(Settings):
    protocol: str = setting("nudg", "Splits, defaults and selection")
    seed: int = setting(0, "Seeds batches, augmentation and dropout; follows from the trial", ge=0, lt=2**63)
    init_seed: int | None = setting(None, "Seeds the initial weights, if not seed", ge=0, lt=2**63)

    backbone: str = setting("resnet50.tv_in1k", "A timm name, hf:owner/name, a local folder, or FILE.py:NAME")
    pretrained: bool = setting(True, "Start from the backbone's published weights")
    tune: str = setting("all", "Train every weight, the last blocks, or an adapter on frozen features")
    freeze_bn: bool = setting(True, "Keep the backbone's BatchNorm statistics fixed")
    dropout: float = setting(0.0, "Dropout on the features", ge=0, lt=1)
    adapter_width: int = setting(256, "The adapter's hidden width", ge=2, le=10**6)
    adapter_dropout: float = setting(0.3, "Dropout on the adapter's input", ge=0, lt=1)
    adapter_blocks: int = setting(4, "Last blocks of a Hugging Face transformer that the adapter reads", ge=1)
    last_blocks: int = setting(2, "Blocks that --tune last trains", ge=1)

    head_start: Literal["random", "fitted", "names"] = setting(
        "random", "The head starts at random, as a logistic regression, or from the class names alone"
    )
    head_l2: float | None = setting(
        None, "That regression's penalty, if held-out sources are not to choose", gt=0
    )
    prior: float | None = setting(None, "Its trust in the class names, if they are not to choose", ge=0)
    describe: dict[str, list[str]] | None = setting(None, "Words for classes, in place of their names")

    image_size: int = setting(224, "Side of the square that the network sees", ge=8, le=4096)
    center_crop: float = setting(1.0, "Share of each side that an unaugmented image keeps", ge=0.25, le=1)
    augment: Literal["auto", "full", "crop", "none"] = setting(
        "full", "Every alteration; crop and flip; none; or with auto, those that keep the label"
    )
    views: int = setting(0, "Altered views of a training image that an adapter also sees", ge=0, le=100)
    stress: int = setting(0, "Validation images that each stress test alters", ge=0, le=10_000)
    naive_preprocessing: bool = setting(
        False, "Fixed levels for high-bit-depth images, and the stated normalisation"
    )
    safeguards: bool = setting(True, "False reads, splits and samples as a run that an earlier release began")
    holdout_fraction: float = setting(0.2, "Share of each source domain that validates", gt=0, lt=1)
    images_per_class: float = setting(0, "The most that a source gives of each class; 0 is all", ge=0)
    batch_size: int = setting(32, "Images from each source domain in a step", ge=1, le=10**6)
    pools: int = setting(0, "Pools that many domains train in; 0 keeps each domain apart", ge=0)
    sampling: Literal["replacement", "passes"] = setting(
        "replacement", "Independent draws, or shuffled passes"
    )
    class_balanced: bool = setting(False, "Draw the classes of each domain equally often")
    favour_rare: bool = setting(False, "Train and choose as if rare classes were as common as the others")

    steps: int = setting(5001, "Updates, numbered from 0", ge=1, le=10**9)
    optimizer: Literal["adam", "adamw", "sgd"] = setting("adam", "Adam, AdamW, or SGD with momentum 0.9")
    lr: float = setting(5e-5, "Learning rate", gt=0)
    lr_schedule: Literal["constant", "cosine"] = setting("constant", "cosine lowers the rate to zero")
    lr_warmup_steps: int = setting(0, "Steps, after any warm start, over which the rate rises to lr", ge=0)
    weight_decay: float = setting(0.0, "L2 decay, which only adamw decouples from the gradient", ge=0)
    warm_start_steps: int = setting(0, "First steps that move the head alone", ge=0)
    warm_start_lr: float | None = setting(None, "Their learning rate, if not lr", gt=0)

    nu: float = setting(0.01, "Weight of the nuclear norm, in methods that end in -nu", ge=0)
    nu_delay: int = setting(100, "NU acts after this step", ge=0)

    eval_every: int = setting(300, "Steps between evaluations", ge=1, le=10**18)
    select_by: Literal["accuracy", "worst-group"] = setting(
        "accuracy", "What picks a checkpoint, a draw or a recipe"
    )
    select_after_nu: bool = setting(False, "Keep only weights from after NU and any other wait")
    swad_n_converge: int = setting(3, "SWAD starts at a loss that is the best of this many", ge=1)
    swad_n_tolerance: int = setting(6, "SWAD stops after this many losses above its threshold", ge=1)
    swad_tolerance_ratio: float = setting(0.3, "The threshold's share above the valley's first losses", ge=0)
    sma_start: int = setting(100, "The update, after any warm start, at which sma- begins to average", ge=1)
    track_targets: bool = setting(False, "Score held-out domains at every evaluation")

    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "auto is bfloat16 where that is fast")
    compile: Literal["auto", "on", "off"] = setting("auto", "on trains through torch.compile")
    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps")
    deterministic: bool = setting(False, "Use only GPU kernels that repeat bit for bit, which are slower")
    loader_workers: int | None = setting(None, "Processes that read a torch Dataset", ge=0, le=1000)
    checkpoint_every: float = setting(120.0, "Seconds between checkpoints", ge=0)
    tensorboard: bool = setting(False, "Also log to TensorBoard, in the run folder")

    def weight_seed(self, part: str) -> int:
        return seed_hash(self.seed if self.init_seed is None else self.init_seed, part)

    def lr_factor(self, step: int) -> float:
        """What the schedule multiplies every learning rate by. It begins after any warm start."""
        made, warmup = step - self.warm_start_steps, self.lr_warmup_steps
        if 0 <= made < warmup:
            return (made + 1) / (warmup + 1)
        if made < 0 or self.lr_schedule == "constant":
            return 1.0
        return (1 + math.cos(math.pi * (made - warmup) / (self.steps - self.warm_start_steps - warmup))) / 2

    @property
    def first_nu_step(self) -> int | None:
        """None if NU never acts."""
        first = max(self.nu_delay + 1, self.warm_start_steps)
        return first if self.nu and first < self.steps else None

    @property
    def first_averaged_step(self) -> int:
        """After it, the moving average is more than the latest weights."""
        return self.warm_start_steps + self.sma_start - 1

    def first_selectable_step(self, *beginnings: int) -> int:
        """`beginnings` are the steps at which the method's parts other than NU begin to act."""
        others = [step for step in beginnings if step < self.steps and self.safeguards]
        return max([self.first_nu_step or 0, *others]) if self.select_after_nu else 0


# These change where and how a run is carried out, not what it is, so they may differ on resume.
CIRCUMSTANCES = frozenset(
    {"compile", "device", "deterministic", "loader_workers", "checkpoint_every", "tensorboard"}
)
# These mean nothing for features or tensors.
IMAGE_SETTINGS = frozenset({"image_size", "center_crop", "augment", "views", "stress"})
# Only a run that an earlier release began has a use for these, and it brings them along.
NOT_FOR_USERS = frozenset({"naive_preprocessing"})
