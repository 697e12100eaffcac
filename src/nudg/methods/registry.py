"""Every base method by name: the built-in ones, and users' own."""

import re
from collections.abc import Sequence
from functools import cache
from typing import get_args

from nudg.base.discovery import named_beside, named_in_module
from nudg.base.errors import UsageError, unknown
from nudg.base.user_code import run_file
from nudg.methods.erm import ERM
from nudg.methods.method import Method, Need
from nudg.methods.names import BASELINES, MethodName

Methods = dict[str, type[Method]]


def load_methods(files: Sequence[str] = (), classes: Sequence[tuple[type[Method], str]] = ()) -> Methods:
    """With those of these plugin files, and these classes, each of which comes with a digest of its code."""
    found = [(method, code, method.__name__) for method, code in classes]
    for file in dict.fromkeys(files):
        module, code = run_file(file, "plugin")
        if not (own := named_in_module(module, Method)):
            raise UsageError(f"{file} defines no method. It needs a subclass of nudg.Method with a `name`.")
        found += [(method, code, file) for method in own]
    # A user's method replaces a built-in one, so that a release which adds its name breaks nothing.
    # nudg itself relies on ERM and the baselines.
    taken = {name: _built_in()[name] for name in ("erm", *BASELINES)}
    for method, code, origin in found:
        _check(method, origin)
        if taken.setdefault(method.name, method) is not method:
            raise UsageError(f"{origin} defines '{method.name}', which is taken. Give it another name.")
        method.plugin_code = code
    return _built_in() | taken


def find_method(name: MethodName, methods: Methods) -> type[Method]:
    if name.base not in methods:
        spelled = [MethodName(base, name.averaging, name.nu) for base in methods]
        extras = [] if name.averaging else [MethodName("erm", "swad", name.nu)]
        raise unknown("method", str(name), map(str, spelled + extras))
    return methods[name.base]


@cache
def _built_in() -> Methods:
    """Those in any file of this folder, ERM first."""
    return {"erm": ERM} | named_beside(Method)


def _check(method: type[Method], origin: str) -> None:
    is_plain = re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", method.name)
    if not is_plain or MethodName.parse(method.name).base != method.name:
        raise UsageError(
            f"{origin} cannot name a method '{method.name}'. Use lower-case letters, digits and hyphens, "
            "without swad or sma in front or nu behind."
        )
    for need in method.needs:
        if need not in get_args(Need):
            raise unknown("need", need, get_args(Need))
