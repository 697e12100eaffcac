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


def write_html(path: Path, template: str, **values: Any) -> None:
    write_text(path, _templates.get_template(template).render(**values))
