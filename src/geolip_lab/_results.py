"""Looking at results."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from geolip_experiments.errors import UserError
from geolip_experiments.files import file_name, write_atomically
from geolip_lab._notebook import shown
from geolip_lab.types import Comparison, Diagnosis, PaperTable, ReportFile

if TYPE_CHECKING:
    import polars as pl


def runs(sweep: str | None = None) -> "pl.DataFrame":
    """A sweep's leaderboard, best first. Without one: all sweeps and single runs, newest first."""
    from geolip_dashboards.queries import frames
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import read_sweep

    with open_store() as store:
        if sweep is None:
            return frames.overview(store)
        return frames.leaderboard(read_sweep(store, store.find(sweep)))


def compare(*runs: str) -> Comparison:
    """The `settings` in which runs differ, and their `metrics`, each as a list in `run_ids` order.

    A sweep stands for its winner.
    """
    from geolip_experiments.tracking.store import open_store
    from geolip_experiments.tracking.summary import sentences
    from geolip_tuning.results.comparison import Entrant, comparison, names_of
    from geolip_tuning.results.summary import comparison_summary

    if len(runs) < 2:
        raise UserError("Name at least two runs to compare.")
    with open_store() as store:
        found = [Entrant.find(store, run) for run in runs]
        result = {"summary": sentences(comparison_summary(found, names_of(found)))}
        return shown(result | comparison(store, found), store.links(*(each.run for each in found)))


def doctor(run: str) -> Diagnosis:
    """A run's `findings`, each with its `rule`, `evidence` and `advice`: overrides to try."""
    from geolip_dashboards.queries.runs import findings_of, read_history
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.results.description import find_run

    with open_store() as store:
        found = find_run(store, run)
        findings = findings_of(store, found, read_history(store, found))
    result = {"run_id": found.info.run_id, "findings": [asdict(finding) for finding in findings]}
    return shown(result, store.links(found))


def report(
    source: str | Sequence[str], output: str | Path | None = None, *, examples: bool = True
) -> ReportFile:
    """Write a sweep or a run as one HTML page, and return its `path`. A list is compared.

    Without `examples`, the page shows none of your rows.
    """
    from geolip_dashboards.report import comparison_page, page_of
    from geolip_experiments.tracking.store import open_store

    sources = source if isinstance(source, list | tuple) and source else [source]
    with open_store() as store:
        runs = [store.find(each) for each in sources]  # type: ignore[arg-type]
        name = file_name("-vs-".join(run.info.run_name for run in runs))
        path = (
            Path(output or f"report-{name}-{runs[0].info.run_id[:8]}.html").expanduser().resolve()
        )
        page = comparison_page(store, runs) if len(runs) > 1 else page_of(store, runs[0], examples)
        write_atomically(path, page.encode())
    return shown({"path": str(path)})


def paper(
    source: str | Sequence[str], output: str | Path | None = None, *, control: str | None = None
) -> PaperTable:
    """Score final models on test rows, and write the table's `files` into the folder `output`.

    One sweep gives a row for each config of an ablation, or else for its winner and its controls.
    In a list, each sweep gives its winner, and runs that differ only in their seeds share a row.
    Each row is compared with the one named by `control`, which by default is the first.
    """
    from geolip_dashboards.paper import check_replaceable, write_paper
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.paper.scoring import paper_table

    sources = source if isinstance(source, list | tuple) and source else [source]
    with open_store() as store:
        runs = [store.find(each) for each in sources]  # type: ignore[arg-type]
        name = f"paper-{file_name(runs[0].info.run_name)}"
        check_replaceable(folder := Path(output or name).expanduser().resolve())
        table = paper_table(store, runs, control)
    return shown(table | {"files": write_paper(table, folder)})


def tables(source: str) -> "dict[str, pl.DataFrame]":
    """The frames behind the report of a sweep or a run, by name."""
    from geolip_dashboards.report import tables_of
    from geolip_experiments.tracking.store import open_store

    with open_store() as store:
        return tables_of(store, store.find(source))


def ui(port: int | None = None) -> None:
    """Serve the MLflow UI on loopback until interrupted. The port is `$MLFLOW_PORT` or 5000."""
    from geolip_dashboards.ui import serve
    from geolip_experiments.tracking.store import open_store

    with open_store(create=True) as store:
        serve(store, port)
