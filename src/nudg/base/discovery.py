"""Find the classes that a package's files define, so that adding one takes a file and nothing else."""

import importlib
import inspect
import pkgutil
from types import ModuleType
from typing import Any


def named_in_module(module: ModuleType, base: type) -> list[Any]:
    """The subclasses that it defines with a `name` of their own."""
    return [
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, base) and member.__module__ == module.__name__ and "name" in vars(member)
    ]


def named_beside(base: type) -> dict[str, Any]:
    """Those of every file in the package that defines `base`, by name."""
    package = importlib.import_module(base.__module__.rpartition(".")[0])
    files = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    modules = (importlib.import_module(file.name) for file in files)
    return {member.name: member for module in modules for member in named_in_module(module, base)}
