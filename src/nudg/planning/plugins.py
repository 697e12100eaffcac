"""The code that a user brings to a run: methods, and a network."""

import os
from dataclasses import dataclass
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.user_code import code_digest
from nudg.methods.method import Method
from nudg.methods.registry import Methods, load_methods
from nudg.models.backbones.own import OwnNetwork
from nudg.planning.request import as_items, plugin_paths


@dataclass(frozen=True)
class Plugins:
    """Settings name these, and a plan carries them to its worker.

    Attributes:
        classes: Methods, each with a digest of its code, which a worker may be unable to find.
        network: One that was given as an object, and not as FILE.py:NAME.
    """

    files: tuple[str, ...] = ()
    classes: tuple[tuple[type[Method], str], ...] = ()
    network: OwnNetwork | None = None

    @classmethod
    def take(cls, asked: dict[str, Any]) -> "Plugins":
        """Remove `plugin` from a call's arguments, and put names in place of the objects among the others."""
        classes: dict[type[Method], str] = {}

        def named(item: Any) -> Any:
            if isinstance(item, str | os.PathLike):
                return item
            if not (isinstance(item, type) and issubclass(item, Method)):
                raise UsageError(f"{item!r} is not a method. Give a name, or a subclass of nudg.Method.")
            if not isinstance(getattr(item, "name", None), str):
                raise UsageError(
                    f'{item.__name__} needs a name. Add a line such as name = "mine" to the class.'
                )
            classes[item] = code_digest(*item.__mro__[: item.__mro__.index(Method)])
            return item.name

        plugins = as_items(asked.pop("plugin", []))
        files = [item for item in plugins if named(item) is item]
        if "method" in asked:
            asked["method"] = named(asked["method"])
        if "methods" in asked:
            asked["methods"] = [*map(named, as_items(asked["methods"]))]
        network = None
        if isinstance(backbone := asked.get("backbone", ""), os.PathLike):
            asked["backbone"] = os.fspath(backbone)
        elif callable(backbone):
            network = OwnNetwork.of(backbone)
            asked["backbone"] = network.name
        return cls(tuple(plugin_paths(files)), tuple(classes.items()), network)

    @property
    def methods(self) -> Methods:
        return load_methods(self.files, self.classes)


NO_PLUGINS = Plugins()
