"""Results on stdout, for people or for programs."""

import shlex
import sys
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json
from rich.console import Console, RenderableType
from rich.filesize import decimal

from geolip_experiments.console import duration, say
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.summary import Block, Command
from geolip_lab._notebook import cell
from geolip_tuning.results.tables import label, plain_table, search_rows, trial_table

if TYPE_CHECKING:
    import polars as pl

Result = dict[str, Any]

LEADERS = 10
ANCHORS = 20  # of each layer
ROLES = {
    "label_column": "It is the label. To predict another column, set data.label_column.",
    "split_column": "It names each row's split.",
    "group_column": "Rows that agree in it stay in one split.",
    "time_column": "The latest rows by this column are held out.",
}


def json(result: Any) -> None:
    _line(to_json(result, indent=2, ensure_ascii=True, inf_nan_mode="null", fallback=str).decode())


def csv(frame: "pl.DataFrame") -> None:
    from geolip_experiments.spreadsheets import to_csv

    sys.stdout.write(to_csv(frame))


def data(result: Result) -> None:
    counts, classes = result["counts"], result["classes"]
    targets = {"class": "one of {:,} classes", "labels": "any of {:,} labels", "number": "a number"}
    facts = {
        "task": result["task"],
        "rows": ", ".join(f"{rows:,} {name}" for name, rows in result["splits"].items()),
        "target": targets.get(result["target"], "").format(len(classes or ())),
        "repeated": result["repeated"] and f"{result['repeated']:,} across splits",
    }
    for name, fact in facts.items():
        if fact:
            _line(f"{name:<14} {fact}")
    uses = {name: [kind, ""] for name, kind in result["inputs"].items()}
    uses |= {name: ["(left out)", why] for name, why in result["left_out"].items()}
    for role, names in result["chosen"].items():
        for name in [names] if isinstance(names, str) else names:
            if role != "text_column":
                uses[name] = [uses.get(name, [""])[0], ROLES[role]]
    if columns := [[name, *uses[name]] for name in result["columns"] if name in uses]:
        _line("")
        _table(plain_table(["column", "read as", ""], columns))
    if counts:
        first = next(iter(counts.values()))
        rows = [
            [name, *(c[name] for c in counts.values())]
            for name in sorted(first, key=lambda name: -first[name])
        ]
        if len(rows) > 2 * LEADERS:
            rows[LEADERS:-LEADERS] = [[f"({len(rows) - 2 * LEADERS:,} more)"]]
        _line("")
        _table(plain_table(["class", *counts], rows))
    if examples := result["examples"]:
        _line("")
        _table(
            plain_table(
                ["label", "example"], ([cell(e["label"]), cell(e["input"])] for e in examples)
            )
        )
    _line("\n" + "\n".join(result["notes"]))


def run(result: Result) -> None:
    scores(result)
    _line(f"Promote it: geolip promote {result['run_id']} --model NAME")


def failed(result: Result) -> None:
    _line(f"run_id {result['run_id']}")


def scores(result: Result) -> None:
    for key, value in result["metrics"].items():
        if key.startswith(("val/", "test/")) or "rows" in result:
            _line(f"{key:<24} {value:.4f}")


def preview(result: Result) -> None:
    _table(plain_table(["key", "range"], result["space"].items()))
    samples = result["samples"]
    keys = dict.fromkeys(key for sample in samples for key in sample["params"])
    rows = [[*map(sample["params"].get, keys), f"{sample['n_parameters']:,}"] for sample in samples]
    _line("")
    _table(plain_table([*keys, "parameters"], rows))


def sweep(result: Result) -> None:
    leaderboard(result["run_id"], LEADERS)
    _line(f"A page to share: geolip report {shlex.quote(result['name'])}")


def status(result: Result) -> None:
    for each in result["sweeps"]:
        trials = ", ".join(f"{count} {state.lower()}" for state, count in each["trials"].items())
        best = "" if each["best"] is None else f" The best {each['metric']} is {each['best']:.4f}."
        left = each["seconds_left"]
        _line(
            f"{each['name']} on {each['host']}: {duration(each['seconds'])} so far, "
            f"{'too early to say how much' if left is None else f'about {duration(left)}'} left. "
            f"Trials: {trials or 'none yet'}.{best}"
        )
        keys = ("number", "host", "device", "value", "pace")
        rows = ([*map(trial.get, keys), label(trial["params"])] for trial in each["running"])
        _table(plain_table(["trial", "host", "device", each["metric"], "pace", "settings"], rows))
    for run in result["runs"]:
        _line(
            f"{run['name']} ({run['run_id'][:8]}) on {run['device']}: {run['epochs']} epochs done."
        )
    if not (result["sweeps"] or result["runs"]):
        _line("Nothing is running.")


def steered(result: Result) -> None:
    _line(result["outcome"])


def checkup(result: Result) -> None:
    for machine in result["machines"]:
        for name, fact in machine["facts"].items():
            _line(f"{name:<20} {fact}")
        for each in machine["trainings"]:
            way = f"{each['device']} {each['execution']} {each['precision']}"
            loss = "no result" if each["loss"] is None else f"loss {each['loss']:.4f}"
            _line(
                f"{way:<20} {loss}, {'ok' if each['agrees'] else 'WRONG'}. {each['note']}".strip()
            )
        _line("")
    for name, fact in result["storage"].items():
        _line(f"{name:<20} {fact}")
    _line("\n" + ("\n".join(result["problems"]) or "No problems were found."))


def plan(result: Result) -> None:
    sys.stdout.write(result["config"])


def autotuned(result: Result) -> None:
    leaderboard(result["sweep"]["run_id"], LEADERS)
    _line(f"Report: {result['report']}\n")
    version(result)


def leaderboard(reference: str, limit: int | None = None) -> None:
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import read_sweep
    from geolip_tuning.results.summary import sweep_summary

    with open_store() as store:
        sweep = read_sweep(store, store.find(reference))
        link, local = store.link(sweep.run), not store.is_server
        config = store.config_of(sweep.run) if limit else None
    summary(sweep_summary(sweep, importances=bool(limit)))
    board = sweep.leaderboard
    notable = {
        t.number for t in (*board.trials[:limit], *board.front, board.winner, board.default) if t
    }
    _line("")
    if sweep.run.data.tags.get(tags.ABLATION) and (effects := sweep.summary()["effects"]):
        _effects(effects, sweep.metric)
    else:
        shown = [trial for trial in board.trials if trial.number in notable]
        _table(trial_table(board, shown, sweep.metric, _stdout().width))
    _line("")
    if config:
        from geolip_tuning.results.bounds import crowded_bounds  # which imports torch

        if crowded := crowded_bounds(sweep, config):
            _line(crowded)
    _line(f"In MLflow{', while `geolip ui` runs' if local else ''}: {link}")


def summary(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, str):
            _line(f"  {block}" if isinstance(block, Command) else block)
        else:
            _line("")
            _table(plain_table(block[0], (row.values() for row in block)))
            _line("")


def _effects(effects: list[Result], metric: str) -> None:
    def pair(mean: float | None, std: float | None, sign: str = "") -> str:
        return (
            "" if mean is None else f"{mean:{sign}.4f}" + ("" if std is None else f" ± {std:.4f}")
        )

    rows = [
        [
            label(row["change"]),
            row["seeds"],
            pair(row["mean"], row["std"]),
            pair(row["effect"], row["effect_std"], "+") + (" *" if row["beyond_noise"] else ""),
            row["time_ratio"] and f"{row['time_ratio']:.2f}x",
            f"{row['n_parameters']:,}",
        ]
        for row in effects
    ]
    _table(plain_table(["change", "seeds", metric, "effect", "time", "parameters"], rows))
    _line("An effect is the mean ± std of the difference from the default, seed by seed.")
    _line("* is beyond seed noise by a paired t-test at 5%, corrected for the number of changes.")


def _profiles(result: Result) -> None:
    keys = ["dimension", "cv", "qk_positive", "qk_rank"]
    rows = [
        [row["model"], row["layer"]]
        + ["" if row[k] is None else f"{row[k]:.3g} ({row[f'random_{k}']:.3g})" for k in keys]
        for row in result["profiles"]
    ]
    _table(plain_table(["model", "layer", *keys], rows))
    _line("In brackets is the same network with random weights.")
    grid: dict[int, list[str]] = {}
    for row in result["layers"]:
        grid.setdefault(row["layer_a"], []).append(f"{row['explained']:.2f} ({row['random']:.2f})")
    if grid:
        _line("\nThe share of the variance of each layer of B that a rotation of A explains:")
        titles = ["layer of A", *map(str, range(len(grid[0])))]
        _table(plain_table(titles, ([depth, *cells] for depth, cells in grid.items())))
    if "heat_map" in result:
        _line(f"Heat map: {result['heat_map']}")


def alignment(result: Result) -> None:
    if "profiles" in result:
        _profiles(result)
        return
    rows = [
        [row["layer_a"], row["layer_b"], f"{row['explained']:.3f}", f"{row['shuffled']:.3f}"]
        for row in result["layers"]
    ]
    _table(plain_table(["layer of A", "layer of B", "explained", "shuffled"], rows))
    _line(
        f"\nThe share of B's variance that a rotation of A explains, {result['rows']}, fitted on "
        f"{result['fitted']} validation examples and scored on {result['scored']} others.\n"
        "`shuffled` pairs the examples at random."
    )


def findings(result: Result) -> None:
    for finding in result["findings"]:
        _line(f"{finding['rule']}: {finding['evidence']}")
        if finding["advice"]:
            _line(f"  Try: geolip train {result['run_id'][:8]} {finding['advice']}")
    if not result["findings"]:
        _line("No findings.")


def report(result: Result) -> None:
    _line(result["path"])


def exported(result: Result) -> None:
    if "difference" in result:
        say(f"On made-up rows, it differs from the original by at most {result['difference']:.1g}.")
    say(f"From your data, it still holds {'; '.join(result['from_data'])}.")
    _line(result["path"])


def paper(result: Result) -> None:
    from geolip_dashboards.paper import caption, cells

    header, *rows = cells(result)
    _table(plain_table(header, rows))
    _line("\n".join(["", caption(result), "", *result["files"]]))


def overview(frame: "pl.DataFrame") -> None:
    rows = [
        row
        | {
            "run_id": row["run_id"][:8],
            "state": row["state"].lower(),
            "started": f"{row['started'].astimezone():%Y-%m-%d %H:%M}",
        }
        for row in frame.to_dicts()
    ]
    if rows:
        _table(plain_table(frame.columns, (row.values() for row in rows)))
    else:
        _line("No runs.")


def comparison(result: Result) -> None:
    summary([*result["summary"], ""])
    rows = [["name", *result["names"]], *search_rows(result["sweeps"]), []]
    rows += [
        [key, *map(str, values)] for key, values in result["settings"].items() if key != "name"
    ]
    rows += [[], *([key, *values] for key, values in result["metrics"].items())]
    _table(plain_table(["", *(run_id[:8] for run_id in result["run_ids"])], rows))


def usage(result: Result) -> None:
    rows = (
        [decimal(e["bytes"]), e["kind"], e["name"], (e["run_id"] or "")[:8]]
        for e in result["items"]
    )
    _table(plain_table(["size", "kind", "name", "run"], rows))
    _line(f"\n{decimal(result['bytes'])} in all. `geolip delete` and `geolip gc` remove runs.")
    _line("Between runs, you may delete anything in datasets/.")


def removed(result: Result) -> None:
    _line(
        f"Removed {decimal(result['bytes'])} of files."
        if result["items"]
        else "Nothing was removed."
    )


def imported(result: Result) -> None:
    state = "is imported" if result["added"] else "was here already"
    _line(f"The sweep {state}. See it: geolip runs {shlex.quote(result['name'])}")


def version(result: Result) -> None:
    _line(f"models:/{result['name']}@{result['alias']} is version {result['version']}.")
    scores(result)


def predictions(result: Result) -> None:
    rows = result.get("predictions")
    if rows is None:
        _line(f"{result['rows']:,} rows are written to {result['path']}")
    elif not rows:
        _line("There is no input to predict from.")
    elif all(isinstance(row.get("value"), str) for row in rows):
        _line("\n\n".join(row["input"] + row["value"] for row in rows))
    else:
        found = dict.fromkeys(key for row in rows for key in row if key != "probabilities")
        keys = sorted(found, key=lambda key: key == "error")
        _table(plain_table(keys, ([cell(row.get(key)) for key in keys] for row in rows)))
    if "heat_map" in result:
        _line(f"Charts: {result['heat_map']}")


def anchors(result: Result) -> None:
    found = result["anchors"]
    role = "common in" if found[0]["influence"] is None else "speaks for"
    keys = ["layer"] * (len({each["layer"] for each in found}) > 1) + ["anchor"]
    shown = [each for _, own in groupby(found, lambda a: a["layer"]) for each in [*own][:ANCHORS]]
    rows = (
        [*map(each.get, keys), f"{each['share']:.0%}", cell(each["classes"]), _nearest(each)]
        for each in shown
    )
    _table(plain_table([*keys, "rows", role, "nearest"], rows))
    if len({each["anchor"] for each in found}) == 1:
        examples = (e for each in found for e in each["examples"])
        _line("")
        _table(
            plain_table(
                ["token", "cosine", "in"],
                ([e["token"], e["cosine"], e.get("input")] for e in examples),
            )
        )
    if len(shown) < len(found):
        _line(
            f"These are {len(shown)} of {len(found)}. --anchor N shows any, and --json lists all."
        )
    if "page" in result:
        _line(f"Page: {result['page']}")


def _nearest(anchor: Result) -> str:
    """Words, or the pictures in which the patches are."""
    names = [
        Path(each["input"]).name if {"box", "input"} <= set(each) else each["token"]
        for each in anchor["examples"]
    ]
    return shorten("; ".join(n if n.strip() else repr(n) for n in names), 80, placeholder=" …")


def _sources(anchors: list[int | None]) -> str:
    return ", ".join("the linear model" if each is None else f"anchor {each}" for each in anchors)


def evidence(result: Result) -> None:
    own = ("explains", "logit", "bias", "evidence", "tokens", "note", "page")
    predictions({"predictions": [{k: v for k, v in result.items() if k not in own}]})
    if "note" in result:
        _line(f"\n{result['note']}")
        return
    largest = sorted(result["tokens"], key=lambda each: -abs(each["contribution"]))[:LEADERS]
    rows = [
        [each["token"], each["contribution"], _sources(each["anchors"][:3])]
        for each in result["tokens"]
        if each in largest
    ]
    if rest := [each["contribution"] for each in result["tokens"] if each not in largest]:
        rows.append([f"({len(rest)} other tokens)", sum(rest), ""])
    rows.append(["(the bias)", result["bias"], ""])
    total = result.get("logit", result.get("value"))
    what = f"The logit of {result['explains']}" if "explains" in result else "The value"
    _line(f"\n{what} is {total:.4g}, which is the sum of these:")
    _table(
        plain_table(["token", "adds", "mainly through"], ([a, f"{b:+.3g}", c] for a, b, c in rows))
    )
    if "page" in result:
        _line(f"Page: {result['page']}")


def presets(texts: dict[str, str]) -> None:
    width = max(map(len, texts))
    for name, text in texts.items():
        _line(f"{name:<{width}}  {text.splitlines()[0].removeprefix('# ')}")


def preset(texts: dict[str, str]) -> None:
    sys.stdout.write("".join(texts.values()))


def _line(text: str) -> None:
    sys.stdout.write(text + "\n")


def _table(table: RenderableType) -> None:
    _stdout().print(table)


def _stdout() -> Console:
    width = None if sys.stdout.isatty() else 1000  # a pipe has no edge to wrap at
    return Console(markup=False, emoji=False, highlight=False, width=width)
