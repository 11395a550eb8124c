"""The template environment. Everything that a template prints is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from modelyard import __version__
from modelyard.submissions import figures
from modelyard.web.pages.messages import prose
from modelyard.web.pages.terms import term

ASSETS = Path(__file__).with_name("assets")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), ASSETS]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    number=figures.number,
    amount=figures.amount,
    with_interval=figures.with_interval,
    size=figures.size,
    duration=figures.duration,
    devices=figures.devices,
    moment=figures.moment,
    protection=figures.protection,
    literal=figures.literal,
    listed=figures.listed,
    throughput=figures.throughput,
    neighbours=figures.neighbours,
    conversions=figures.conversions,
    serving=figures.serving,
    unrated=figures.unrated,
    rating_group=figures.rating_group,
    prose=jinja2.pass_context(lambda context, message: prose(message, context.get("root"))),
)
_TEMPLATES.globals["term"] = term


def render(template: str, /, *, root: str | None, airflow: str | None, **values: Any) -> str:
    """`root` leads to our pages and `airflow` to Airflow's. With no `root`, the page needs no server."""
    page = _TEMPLATES.get_template(f"{template}.html")
    return page.render(root=root, airflow=airflow, version=__version__, template=template, **values)
