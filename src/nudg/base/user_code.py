"""Run a user's Python file, and notice when their code has changed."""

import ast
import inspect
import sys
import textwrap
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.seeds import seed_hash


def run_file(path: str, kind: str) -> tuple[ModuleType, str]:
    """The file's module, and a digest of its code. It runs once for each version of its text."""
    if not Path(path).is_file():
        raise UsageError(f"There is no {kind} file {path}.")
    return _run(path, Path(path).read_bytes(), kind)


def code_digest(*definitions: Any) -> str:
    """Of these classes or functions. One whose source Python cannot find, as in a console, gives its name."""
    return f"{seed_hash(*map(_source, definitions)):08x}"


def _source(definition: Any) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(definition))))
    except (OSError, TypeError, SyntaxError):
        return getattr(definition, "__qualname__", type(definition).__qualname__)


@cache
def _run(path: str, source: bytes, kind: str) -> tuple[ModuleType, str]:
    module = ModuleType(f"nudg_plugin_{seed_hash(path)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    if (folder := str(Path(path).parent)) not in sys.path:
        sys.path.append(folder)  # It may import its neighbours, but they hide no library.
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"The {kind} {where} failed to load: {type(error).__name__}: {error}") from error
    return module, f"{seed_hash(ast.unparse(ast.parse(source))):08x}"
