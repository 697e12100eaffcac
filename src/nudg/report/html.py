"""Pages from templates. Every value is escaped, so users' names stay text."""

from pathlib import Path
from typing import Any

import jinja2

from nudg.base.files import write_text

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nudg.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render_html(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def write_html(path: Path, template: str, **values: Any) -> None:
    write_text(path, render_html(template, **values))
