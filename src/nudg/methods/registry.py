"""Every base method by name: the built-in ones, and those in users' plugin files."""

import ast
import re
import sys
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import get_args

from nudg.base.discovery import named_beside, named_in_module
from nudg.base.errors import UsageError, unknown
from nudg.base.seeds import seed_hash
from nudg.methods.erm import ERM
from nudg.methods.method import Method, Need
from nudg.methods.names import MethodName


def load_methods(plugins: Sequence[str] = ()) -> dict[str, type[Method]]:
    methods = dict(_built_in())
    for plugin in dict.fromkeys(plugins):
        if not Path(plugin).is_file():
            raise UsageError(f"There is no plugin file {plugin}.")
        for method in _plugin_methods(plugin, Path(plugin).read_bytes()):
            if method.name in methods:
                raise UsageError(f"{plugin} defines '{method.name}', which is taken. Give it another name.")
            methods[method.name] = method
    return methods


def find_method(name: MethodName, methods: dict[str, type[Method]]) -> type[Method]:
    if name.base not in methods:
        spelled = [MethodName(base, name.averaging, name.nu) for base in methods]
        extras = [] if name.averaging else [MethodName("erm", "swad", name.nu)]
        raise unknown("method", str(name), map(str, spelled + extras))
    return methods[name.base]


@cache
def _built_in() -> dict[str, type[Method]]:
    """Those in any file of this folder, ERM first."""
    return {"erm": ERM} | named_beside(Method)


@cache
def _plugin_methods(path: str, source: bytes) -> list[type[Method]]:
    """Run a plugin file, once for each version of its text."""
    module = ModuleType(f"nudg_plugin_{seed_hash(path)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"The plugin {where} failed to load: {type(error).__name__}: {error}") from error
    methods = named_in_module(module, Method)
    if not methods:
        raise UsageError(f"{path} defines no method. It needs a subclass of nudg.Method with a `name`.")
    for method in methods:
        method.plugin_code = f"{seed_hash(ast.unparse(ast.parse(source))):08x}"
        is_plain = re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", method.name)
        if not is_plain or MethodName.parse(method.name).base != method.name:
            raise UsageError(
                f"{path} cannot name a method '{method.name}'. Use lower-case letters, digits and hyphens, "
                "without swad or sma in front or nu behind."
            )
        for need in method.needs:
            if need not in get_args(Need):
                raise unknown("need", need, get_args(Need))
    return methods
