"""Renders a template. Every value is escaped, so a name or a message never becomes markup."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # most processes never render a page

    return jinja2.Environment(
        loader=jinja2.PackageLoader("clusterman.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
