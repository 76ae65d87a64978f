"""Self-contained pages from the templates beside this file."""

import posixpath
from typing import Any

import jinja2

from dancerec.utils.progress import clock, duration


def _percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dancerec.evaluation.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_TEMPLATES.filters |= {
    "percent": _percent,
    "grouped": lambda count: f"{count:,}",
    "duration": duration,
    "clock": clock,
    "file_name": posixpath.basename,
}


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="backslashreplace")
