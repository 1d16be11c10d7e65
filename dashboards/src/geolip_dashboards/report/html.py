"""The pieces of a page. Each escapes the text that it is given."""

from collections.abc import Iterable, Mapping
from html import escape
from importlib import resources
from string import Template
from typing import TYPE_CHECKING, Any

from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from geolip_dashboards.report.figures import Figure, styled
from geolip_experiments.errors import redact
from geolip_tuning.results.tables import show

if TYPE_CHECKING:
    from geolip_experiments.tasks import Chart


def page(title: str, subtitle: str, sections: Iterable[str]) -> str:
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        title=_text(title),
        subtitle=_text(subtitle),
        sections="\n".join(sections),
        plotly=get_plotlyjs(),
    )


def section(title: str, hint: str, *pieces: str, wide: bool = True) -> str:
    note = f'<p class="hint">{_text(hint)}</p>' if hint else ""
    kind = "wide" if wide else ""
    return f'<section class="{kind}"><h2>{_text(title)}</h2>{note}{"".join(pieces)}</section>'


def chart(title: str, hint: str, figure: Figure | None, wide: bool = False) -> str:
    """A section with one chart, or nothing if there is none to draw."""
    if figure is None:
        return ""
    encoded = escape(to_json_plotly(styled(figure)), quote=False).replace("'", "&#39;")
    return section(title, hint, f"<div class='chart' data-figure='{encoded}'></div>", wide=wide)


def task_chart(own: "Chart") -> str:
    figure = own.figure if isinstance(own.figure, Mapping) else own.figure.to_dict()
    return chart(own.title, own.hint, {"layout": {}, **figure}, wide=True)


def folded(title: str, *pieces: str, sections: bool = False) -> str:
    """Closed until it is clicked, or nothing if there is nothing in it."""
    if not (body := "".join(pieces)):
        return ""
    body = f'<div class="columns">{body}</div>' if sections else body
    return f'<details class="wide"><summary>{_text(title)}</summary>{body}</details>'


def paragraph(text: str) -> str:
    return f"<p>{_text(text)}</p>"


def code(text: str) -> str:
    return f"<pre>{_text(text)}</pre>"


def headline(figures: Mapping[str, str]) -> str:
    items = (f"<div><dt>{_text(k)}</dt><dd>{_text(v)}</dd></div>" for k, v in figures.items())
    return f'<dl class="figures">{"".join(items)}</dl>'


def table(rows: list[dict[str, Any]], kinds: Iterable[str] | None = None) -> str:
    """`kinds` gives each row's style. A table too wide for the page turns into a card a row."""
    lines = ["".join(f"<th>{_text(title)}</th>" for title in rows[0])]
    lines += (
        "".join(f'<td data-title="{_text(k)}">{_text(show(cell))}</td>' for k, cell in row.items())
        for row in rows
    )
    styles = ["head", *(kinds or [""] * len(rows))]
    body = "".join(f'<tr class="{_text(a)}">{b}</tr>' for a, b in zip(styles, lines, strict=True))
    return f'<div class="table"><table>{body}</table></div>'


def _text(text: str) -> str:
    return escape(redact(text))
