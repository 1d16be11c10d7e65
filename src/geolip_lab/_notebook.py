"""Results as tables in Jupyter. Everywhere else they are plain dicts."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, SupportsIndex

import yaml

MAX_ROWS = 30
_HEADLINE = ("val/", "test/", "best/")


class _Result(dict[str, Any]):
    """A dict that Jupyter draws, with a link for each run."""

    links: Mapping[str, str]
    drawing: str

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Pickled without this class. `torch.save` uses protocol 2, and can load no bare `dict`."""
        return dict if int(protocol) > 2 else OrderedDict, (), None, None, iter(self.items())

    def _repr_html_(self) -> str:
        summary = "".join(f"<p>{escape(each)}</p>" for each in self.get("summary", ()))
        return self.drawing or summary + self._html({k: self[k] for k in self if k != "summary"})

    def _html(self, value: Any) -> str:
        if isinstance(value, Mapping):
            # A run's scores are shown, and its many other metrics are counted.
            cells = {str(key): html for key, each in value.items() if (html := self._html(each))}
            keys = [key for key in cells if key.startswith(_HEADLINE)] or list(cells)
            rows = [f"<th>{escape(key)}</th><td>{cells[key]}</td>" for key in keys]
            return _table(rows, len(cells))
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            return self._records(value)
        text = escape(cell(value))
        if isinstance(value, str) and value in self.links:
            return f'<a href="{escape(self.links[value])}" target="_blank">{text[:8]}</a>'
        if isinstance(value, list):
            return ", ".join(map(self._html, value))
        return f'<pre style="text-align: left">{text}</pre>' if "\n" in text else text

    def _records(self, records: Sequence[Mapping[str, Any]]) -> str:
        flat = [{**each, **each.get("params", {}), "params": None} for each in records[:MAX_ROWS]]
        keys = dict.fromkeys(key for each in flat for key in each if each[key] is not None)
        rows = ["".join(f"<th>{escape(key)}</th>" for key in keys)]
        for each in flat:
            values = (cell(each[key]) if key == "top" else each.get(key) for key in keys)
            rows.append("".join(f"<td>{self._html(value)}</td>" for value in values))
        return _table(rows, 1 + len(records))


for _dumper in (yaml.SafeDumper, yaml.Dumper):
    yaml.add_representer(_Result, yaml.SafeDumper.represent_dict, _dumper)


def shown(
    result: Mapping[str, Any], links: Mapping[str, str] | None = None, drawing: str = ""
) -> Any:
    """`links` gives the page in the MLflow UI for each run id. A `drawing` is HTML to show in the
    place of the table."""
    drawn = _Result(result)
    drawn.links, drawn.drawing = links or {}, str(drawing)
    return drawn


def cell(value: Any) -> str:
    """A value as short text. A list of labels is a prediction's `top`."""
    if isinstance(value, list) and all(isinstance(v, dict) and "label" in v for v in value):
        return ", ".join(f"{each['label']} ({cell(each['probability'])})" for each in value)
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def _table(rows: list[str], total: int) -> str:
    more = f"<small>and {total - len(rows):,} more in the dict</small>" if total > len(rows) else ""
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{more}"
