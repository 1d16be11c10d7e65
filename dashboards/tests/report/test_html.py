import html as entities
import json
import re

import plotly.graph_objects as go
import pytest

from geolip_dashboards.report import html
from geolip_experiments.tasks import Chart

NASTY = "'><script>alert(1)</script>"


def drawn(section):
    return json.loads(entities.unescape(re.search("data-figure='([^']*)'", section)[1]))


def test_every_piece_keeps_text_as_text_and_hides_passwords():
    text = f"{NASTY} postgresql://me:secret@db/x"
    pieces = [
        html.section(text, text),
        html.paragraph(text),
        html.code(text),
        html.headline({text: text}),
        html.table([{text: text}], [text]),
    ]
    assert not [piece for piece in pieces if "<script>" in piece or "secret" in piece]


@pytest.mark.parametrize("wrap", [dict, go.Figure])
def test_a_tasks_chart_may_be_a_dict_or_a_plotly_figure(wrap):
    bars = {"data": [{"type": "bar", "x": [NASTY], "y": [2]}]}
    section = html.task_chart(Chart("Counts", "", wrap(bars)))
    assert drawn(section)["data"] == bars["data"] and "<script>" not in section
