"""The pieces of a page. The templates escape all text, and hide any password in it."""

import base64
import zlib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from geolip_dashboards.report.figures import Figure, styled
from geolip_experiments.errors import redact
from geolip_experiments.tracking.summary import Block, Command
from geolip_tuning.results.tables import show

if TYPE_CHECKING:
    from geolip_experiments.tasks import Chart

TEMPLATES = Environment(
    loader=PackageLoader("geolip_dashboards.report", ""),
    autoescape=True,
    finalize=lambda value: redact(value) if type(value) is str else value,
)
TEMPLATES.filters["show"] = show
_PIECES: Any = TEMPLATES.get_template("pieces.html").module
paragraph, code, headline = _PIECES.paragraph, _PIECES.code, _PIECES.headline


def page(title: str, subtitle: str, sections: Iterable[str]) -> str:
    return TEMPLATES.get_template("page.html").render(
        title=title, subtitle=subtitle, sections=sections, plotly=_packed_plotly()
    )


@cache
def _packed_plotly() -> str:
    return base64.b64encode(zlib.compress(get_plotlyjs().encode(), 9)).decode()


def section(title: str, hint: str, *pieces: str, wide: bool = True) -> str:
    return _PIECES.section(title, hint, pieces, wide)


def chart(title: str, hint: str, figure: Figure | None, wide: bool = False) -> str:
    """A section with one chart, or nothing if there is none to draw."""
    if figure is None:
        return ""
    drawn = _PIECES.chart(Markup.escape(to_json_plotly(styled(figure))))
    return section(title, hint, drawn, wide=wide)


def task_chart(own: "Chart") -> str:
    figure = own.figure if isinstance(own.figure, Mapping) else own.figure.to_dict()
    return chart(own.title, own.hint, {"layout": {}, **figure}, wide=True)


def folded(title: str, *pieces: str, sections: bool = False) -> str:
    """Closed until it is clicked, or nothing if there is nothing in it."""
    return _PIECES.folded(title, pieces, sections) if any(pieces) else ""


def summary(blocks: Iterable[Block]) -> str:
    drawn = (
        code(str(b)) if isinstance(b, Command) else paragraph(b) if isinstance(b, str) else table(b)
        for b in blocks
    )
    return Markup().join(drawn)


def table(rows: list[dict[str, Any]], kinds: Iterable[str] = ()) -> str:
    """`kinds` gives each row's style. A table too wide for the page turns into a card a row."""
    return _PIECES.table(rows, list(kinds))
