"""Pages from templates. Every value is escaped, so users' names stay text."""

from pathlib import Path
from typing import Any

import jinja2

from nudg.base.ownership import MARK, write_output

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nudg.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)


def render_html(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def write_html(path: Path, template: str, **values: Any) -> None:
    page = render_html(template, mark=MARK, **values)
    with write_output(path) as file:
        file.write(page.encode(errors="backslashreplace"))
