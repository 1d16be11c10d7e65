"""The `geolip` command. Each subcommand calls one function of `geolip_lab` and prints it."""

import gc as collector
import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer
from typer import Argument, Option

import geolip_lab as lab
from geolip_experiments.config import TASK_FORMS
from geolip_experiments.console import say
from geolip_experiments.signals import on_stop
from geolip_experiments.user_code import running
from geolip_lab.cli import printing

app = typer.Typer(
    help="Train, tune and promote the GeoLIP Geometric Transformer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

CONFIG = "A preset, a YAML file, or a run or model whose config to reuse."
Address = Annotated[
    str | None, Option(help="A cluster: HOST:PORT or auto. Default: $RAY_ADDRESS, or local.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Model = Annotated[str, Argument(help="A run, a sweep, models:/NAME@ALIAS or a model's folder.")]
Sweep = Annotated[str, Argument(help="A sweep's name or run id.")]
Trust = Annotated[bool, Option("--trust-code", help="Run code that came from someone else.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as seed=1.")]


@app.command()
def data(
    source: Annotated[str, Argument(help="A file, a folder, a built-in name or hf://datasets/...")],
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Show what the lab reads in some data, before any training."""
    _show(lambda: lab.data(source, overrides or ()), printing.data, json)


@app.command()
def train(
    config: Annotated[str | None, Argument(help=CONFIG)] = None,
    overrides: Overrides = None,
    resume: Annotated[str | None, Option(metavar="RUN", help="Continue this run.")] = None,
    trust_code: Trust = False,
    json: Json = False,
) -> None:
    """Train one tracked run."""
    if config and "=" in config and not os.path.exists(config):  # noqa: PTH110 (never raises)
        overrides = [config, *(overrides or [])]
        config = None
    _show(
        lambda: lab.train(config, overrides or (), resume=resume, trust_code=trust_code),
        printing.run,
        json,
    )


@app.command()
def scale(
    source: Annotated[str, Argument(metavar="SWEEP_OR_RUN")],
    width: Annotated[int, Option(help="The new model.d_model.")],
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Train a sweep's winner wider, with muP, and for the train.steps or train.epochs given."""
    _show(lambda: lab.scale(source, width, overrides or ()), printing.run, json)


@app.command()
def sweep(
    config: Annotated[str, Argument(help=CONFIG)],
    overrides: Overrides = None,
    name: Annotated[str | None, Option(help="The same name resumes a sweep.")] = None,
    trials: Annotated[int | None, Option(help="The budget. A larger one extends a sweep.")] = None,
    from_: Annotated[
        str | None, Option("--from", metavar="SWEEP", help="Learn from this earlier sweep.")
    ] = None,
    address: Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the space and samples.")] = False,
    json: Json = False,
) -> None:
    """Search settings with Ray Tune and Optuna."""
    _show(
        lambda: lab.sweep(
            config,
            overrides or (),
            name=name,
            trials=trials,
            from_=from_,
            address=address,
            dry_run=dry_run,
        ),
        printing.preview if dry_run else printing.sweep,
        json,
    )


@app.command()
def autotune(
    data: Annotated[str, Argument(help="A file, a folder, or a built-in name such as digits.")],
    overrides: Overrides = None,
    budget: Annotated[str, Option(help="All the time to take, such as 10m or 2h.")] = "30m",
    task: Annotated[str | None, Option(help=f"{TASK_FORMS}.")] = None,
    name: Annotated[str | None, Option(help="Of the sweep. The same name resumes it.")] = None,
    model: Annotated[str | None, Option(help="In the registry. Default: the data's name.")] = None,
    address: Address = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the sweep as a file.")] = False,
    json: Json = False,
) -> None:
    """Find the best predictor for some data within a budget, and register it."""
    _show(
        lambda: lab.autotune(
            data,
            overrides or (),
            budget=budget,
            task=task,
            name=name,
            model=model,
            address=address,
            dry_run=dry_run,
        ),
        printing.plan if dry_run else printing.autotuned,
        json,
    )


@app.command()
def status(json: Json = False) -> None:
    """Show what is running, where, and the time left."""
    _show(lab.status, printing.status, json)


@app.command()
def stop(
    sweep: Sweep,
    trial: Annotated[int | None, Option(help="Prune this trial, and let the rest go on.")] = None,
    json: Json = False,
) -> None:
    """Stop a running sweep, which can then be resumed, or one of its trials."""
    _show(lambda: lab.stop(sweep, trial=trial), printing.steered, json)


@app.command()
def add(sweep: Sweep, overrides: Overrides = None, json: Json = False) -> None:
    """Have a sweep try these settings next."""
    _show(lambda: lab.add(sweep, overrides or ()), printing.steered, json)


@app.command()
def runs(
    sweep: Annotated[str | None, Argument(help="A sweep's name or run id.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    json: Json = False,
) -> None:
    """Show a sweep's leaderboard, or list all sweeps and runs."""
    if csv:
        printing.csv(lab.runs(sweep))
    elif json:
        printing.json({"runs": lab.runs(sweep).to_dicts()})
    elif sweep:
        printing.leaderboard(sweep)
    else:
        printing.overview(lab.runs())


@app.command()
def compare(
    runs: Annotated[list[str], Argument(help="Runs or models, or sweeps for their winners.")],
    json: Json = False,
) -> None:
    """Show the settings that differ between runs, and their metrics."""
    _show(lambda: lab.compare(*runs), printing.comparison, json)


@app.command()
def doctor(
    run: Annotated[str, Argument(help="A run or a model, or a sweep for its winner.")],
    json: Json = False,
) -> None:
    """Say what is wrong with a run, why, and what to change."""
    _show(lambda: lab.doctor(run), printing.findings, json)


@app.command()
def report(
    source: Annotated[list[str], Argument(metavar="SWEEP_OR_RUN...", help="Several are compared.")],
    output: Annotated[
        str | None, Option(metavar="FILE", help="Default: report-NAME-ID.html.")
    ] = None,
    examples: Annotated[bool, Option(help="Show rows of your data, such as mistakes.")] = True,
    json: Json = False,
) -> None:
    """Write one self-contained HTML page."""
    _show(lambda: lab.report(source, output, examples=examples), printing.report, json)


@app.command()
def paper(
    source: Annotated[list[str], Argument(metavar="SWEEP_OR_RUN...", help="Several are compared.")],
    output: Annotated[str | None, Option(metavar="FOLDER", help="Default: paper-NAME.")] = None,
    control: Annotated[str | None, Option(help="The row to compare with.")] = None,
    json: Json = False,
) -> None:
    """Score final models on test rows, as a table in Markdown, CSV and LaTeX."""
    _show(lambda: lab.paper(source, output, control=control), printing.paper, json)


@app.command()
def promote(
    source: Annotated[str, Argument(metavar="SWEEP_OR_RUN")],
    model: Annotated[str, Option(help="The name in the registry.")],
    alias: Annotated[str, Option(help="The alias to give this version.")] = "champion",
    trial: Annotated[int | None, Option(help="This trial, and not the winner.")] = None,
    force: Annotated[bool, Option("--force", help="Take the alias whatever the scores.")] = False,
    json: Json = False,
) -> None:
    """Put a run, or a sweep's winner, in the MLflow model registry."""
    _show(
        lambda: lab.promote(source, model, alias=alias, trial=trial, force=force),
        printing.version,
        json,
    )


@app.command()
def evaluate(
    model: Model,
    data: Annotated[
        list[str] | None,
        Argument(metavar="[DATA] [data.KEY=VALUE]...", help="The default is the model's own data."),
    ] = None,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    trust_code: Trust = False,
    json: Json = False,
) -> None:
    """Score a model."""
    sources, overrides = _overrides_apart(data or [])
    if len(sources) > 1:
        raise typer.BadParameter("Give one file or folder.", param_hint="DATA")
    source = sources[0] if sources else None
    _show(
        lambda: lab.evaluate(
            lab.load(model, trust_code=trust_code), source, overrides, split=split
        ),
        printing.scores,
        json,
    )


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[str], Argument(help="Files or texts, and any predict.KEY=VALUE.")],
    output: Annotated[
        str, Option(metavar="PATH", help="A .csv or .parquet to write, or a place for charts.")
    ] = ".",
    force: Annotated[bool, Option("--force", help="Replace the .csv or .parquet.")] = False,
    trust_code: Trust = False,
    json: Json = False,
) -> None:
    """Run a model on raw input."""
    raw, overrides = _overrides_apart(inputs)
    _show(
        lambda: lab.predict(
            lab.load(model, trust_code=trust_code), raw, overrides, output=output, force=force
        ),
        printing.predictions,
        json,
    )


@app.command()
def serve(
    model: Model,
    overrides: Overrides = None,
    host: Annotated[str, Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    token: Annotated[
        str | None, Option(help="For clients to send. Default: $GEOLIP_TOKEN.")
    ] = None,
    trust_code: Trust = False,
) -> None:
    """Answer over HTTP, with a page on which to try the model."""
    loaded = lab.load(model, overrides or (), trust_code=trust_code)
    lab.serve(loaded, host=host, port=port, token=token)


@app.command()
def suggest(
    model: Model,
    top: Annotated[int, Option(metavar="N", help="How many to list.")] = 20,
    json: Json = False,
) -> None:
    """Rank the variants that a protein model's assay has not measured."""
    _show(lambda: lab.suggest(model, top), printing.predictions, json)


@app.command()
def explain(
    model: Model,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT] [data.KEY=VALUE]...", help="A text or a file, as for predict."),
    ] = None,
    anchor: Annotated[int | None, Option(metavar="N", help="Show this anchor alone.")] = None,
    row: Annotated[int | None, Option(metavar="N", help="The row of a file, from 1.")] = None,
    label: Annotated[
        str | None, Option(help="The label to explain. Default: the likeliest.")
    ] = None,
    output: Annotated[str | None, Option(metavar="PATH", help="Draw it as an HTML page.")] = None,
    trust_code: Trust = False,
    json: Json = False,
) -> None:
    """Show what a model's anchors stand for, or the evidence for one prediction."""
    inputs, overrides = _overrides_apart(words or [])
    if len(inputs) > 1:
        raise typer.BadParameter("Give one input. Put a text in quotes.", param_hint="INPUT")
    given = inputs[0] if inputs else None
    _show(
        lambda: lab.explain(
            lab.load(model, trust_code=trust_code),
            given,
            overrides,
            anchor=anchor,
            row=row,
            label=label,
            output=output,
        ),
        printing.anchors if given is None else printing.evidence,
        json,
    )


@app.command()
def align(
    a: Annotated[str, Argument(help="A run id, models:/NAME@ALIAS or hf:OWNER/NAME.")],
    b: Annotated[str | None, Argument(help="Another. Without it, A is only profiled.")] = None,
    data: Annotated[str | None, Option(help="Texts, a FASTA, or a folder of images.")] = None,
    output: Annotated[str, Option(metavar="PATH", help="For the heat map, with --data.")] = ".",
    json: Json = False,
) -> None:
    """Show, layer by layer, how well one model's representations rotate onto another's."""
    _show(lambda: lab.align(a, b, data=data, output=output), printing.alignment, json)


@app.command()
def du(json: Json = False) -> None:
    """Show what takes the space in the store."""
    _show(lab.du, printing.usage, json)


@app.command()
def delete(
    source: Annotated[str, Argument(metavar="SWEEP_OR_RUN")], yes: Yes = False, json: Json = False
) -> None:
    """Remove a sweep or a run for good, but for what a registered model needs."""
    _show(lambda: lab.delete(source, yes=yes), printing.removed, json)


@app.command()
def gc(yes: Yes = False, json: Json = False) -> None:
    """Remove what was deleted in the MLflow UI, left half done or outdated."""
    _show(lambda: lab.gc(yes=yes), printing.removed, json)


@app.command()
def export(
    source: Annotated[str, Argument(help="A sweep, or else a run or models:/NAME@ALIAS.")],
    output: Annotated[str | None, Option(metavar="PATH", help="Default: by its name.")] = None,
    format: Annotated[str, Option(help="mlflow, or onnx to predict without torch.")] = "mlflow",
    examples: Annotated[
        bool, Option("--examples", help="Keep pieces of training rows, for explain and novelty.")
    ] = False,
    backup: Annotated[
        bool, Option("--backup", help="Keep a sweep's paths, logs and sample rows.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a sweep as an archive, or a model as a folder that needs no store."""
    _show(
        lambda: lab.export(source, output, format=format, examples=examples, backup=backup),
        printing.exported,
        json,
    )


@app.command("import")
def import_(
    archive: Annotated[str, Argument(help="A zip file from `geolip export`.")],
    name: Annotated[str | None, Option(help="Default: the sweep's own.")] = None,
    trust_code: Trust = False,
    json: Json = False,
) -> None:
    """Merge a sweep's archive into this store."""
    _show(lambda: lab.import_(archive, name=name, trust_code=trust_code), printing.imported, json)


@app.command()
def ui(
    port: Annotated[int | None, Option(min=1, max=65535, help="Default: 5000.")] = None,
) -> None:
    """Serve the MLflow UI for this store, on loopback."""
    lab.ui(port)


@app.command()
def node(
    address: Annotated[str | None, Option(help="Join the head at HOST:PORT.")] = None,
    host: Annotated[
        str | None, Option(help="This machine's address, for others to reach. Default: loopback.")
    ] = None,
    port: Annotated[int, Option(min=1, max=65535, help="Of a head.")] = 6379,
) -> None:
    """Start a cluster on this machine, or add this machine to one."""
    lab.node(address, host=host, port=port)


@app.command()
def check(address: Address = None, json: Json = False) -> None:
    """Say what this machine or cluster will use, and test it. Attach this to a bug report."""
    if _show(lambda: lab.check(address), printing.checkup, json)["problems"]:
        raise typer.Exit(1)


@app.command()
def presets(
    name: Annotated[str | None, Argument(help="Print this one, to copy and edit.")] = None,
    json: Json = False,
) -> None:
    """List the presets, or print one."""
    _show(lambda: lab.presets(name), printing.preset if name else printing.presets, json)


def _overrides_apart(words: list[str]) -> tuple[list[str], list[str]]:
    overrides = [word for word in words if re.match(r"(predict|data)\.\w+=", word)]
    return [word for word in words if word not in overrides], overrides


def _show(call: Callable[[], Any], for_people: Callable[[Any], None], json: bool) -> Any:
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its own notices, as when a node is lost
            result = call()
    except lab.TrainingError as error:
        (printing.json if json else printing.failed)(error.result)
        raise
    (printing.json if json else for_people)(result)
    return result


def _interrupt() -> None:
    raise KeyboardInterrupt


def main() -> None:
    # Full collections walk the million objects that torch and MLflow import, and free nothing.
    collector.set_threshold(700, 10, 1000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # for text that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with on_stop(_interrupt):
            app(prog_name="geolip")
    except (lab.UserError, lab.TrainingError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, lab.UserError) else 1)
    finally:
        # Python's last collection takes seconds, but it flushes files that a user's code left open.
        if not running.imported:
            collector.freeze()
