"""A run's evaluations for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nudg.base.errors import import_extra
from nudg.runs.documents import Record


@contextmanager
def tensorboard_log(folder: Path, first_step: int) -> Iterator[Callable[[Record], None]]:
    """Yield a function that logs one evaluation. What a killed run logged past `first_step` is hidden."""
    module = import_extra("torch.utils.tensorboard", "tensorboard", "Logging to TensorBoard")
    with module.SummaryWriter(folder / "tensorboard", purge_step=first_step) as writer:

        def write(record: Record) -> None:
            for name, value in record.items():
                if isinstance(value, float):
                    writer.add_scalar(name, value, record["step"])

        yield write
