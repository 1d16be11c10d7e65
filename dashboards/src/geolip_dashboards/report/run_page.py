"""A run's report: how it scored, what is wrong with it, and what its geometry did."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from mlflow.entities import Run

from geolip_dashboards.queries.frames import Tables
from geolip_dashboards.report import run_charts as charts
from geolip_dashboards.report.explanations import gallery
from geolip_dashboards.report.html import (
    chart,
    code,
    folded,
    headline,
    page,
    paragraph,
    section,
    summary,
    table,
    task_chart,
)
from geolip_data.core import listing
from geolip_experiments.config import Config, dump
from geolip_experiments.console import duration
from geolip_experiments.history import REFITTED
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.summary import run_summary, state_of

if TYPE_CHECKING:
    from geolip_experiments.analysis.anchors import Anchor
    from geolip_experiments.tasks import Chart

CONFUSIONS = 12

# A title, how to read it, and its statistics.
_DETAILS = [
    (
        "Anchors",
        "Entropy should stay high, and no anchor should collapse onto another. Drift and movement "
        "are in radians.",
        "anchor_entropy collapsed_anchors anchor_drift anchor_movement bridge_agreement",
    ),
    (
        "Embeddings",
        "Similarity near 1, or rank and validity near 0, mean that positions look alike. Only "
        "train_val_similarity should be near 1.",
        "encoding_similarity train_val_similarity effective_rank cm_validity cv cv_dimension",
    ),
    (
        "Contributions",
        "A part that stays near 0 is idle. The four arms' shares add up to 1.",
        "gate_opening residual_contribution stream_agreement quaternion_movement "
        "cayley_movement arm_w arm_i arm_j arm_k",
    ),
]
_SHARES = ("similarity", "agreement", "validity", "opening", "collisions", "slot_use", "arm_")


def run_page(
    run: Run, config: Config, tables: Tables, own_charts: "list[Chart]", anchors: "list[Anchor]"
) -> str:
    own, architecture = run.data.tags, config.model.architecture.replace("readout", "read-out")
    state = state_of(own[tags.STATE], own.get(tags.REASON, ""))
    what = f"A {architecture} model" if config.is_network else f"The predictor {config.predictor}"
    subtitle = f"{what} on {Path(config.data.source).name}. Run {run.info.run_id}: {state}."
    if not config.is_network:
        drawn = [*_errors(tables), *_from_weights(config, tables), *map(task_chart, own_charts)]
        parts = [section("Result", "", *_result(run)), *drawn]
        return page(
            run.info.run_name, subtitle, [*parts, folded("All settings", code(dump(config)))]
        )
    sections = [
        section("Result", "", *_result(run)),
        _findings(run, tables),
        *_errors(tables),
        *_curves(own[tags.METRIC], tables),
        _gallery(config, anchors),
        *_from_weights(config, tables),
        *map(task_chart, own_charts),
        _health(config, tables),
        folded(
            "More about the geometry and the training", *_details(config, tables), sections=True
        ),
        folded("All settings", code(dump(config))),
    ]
    return page(run.info.run_name, subtitle, sections)


def _result(run: Run) -> Iterator[str]:
    metrics, name = run.data.metrics, run.data.tags[tags.METRIC]
    blocks = list(run_summary(run.data.tags, metrics))
    yield summary(blocks[:1])
    if "best/epoch" in metrics:
        scores = {f"val/{name}": f"best/{name}", f"test/{name}": f"test/{name}"}
        figures = {title: f"{metrics[key]:.4f}" for title, key in scores.items() if key in metrics}
        if "train/loss" in metrics:
            figures["best epoch"] = f"{metrics['best/epoch']:.0f} of {metrics['train/epoch']:.0f}"
        figures["parameters"] = f"{int(run.data.params['parameters']):,}"
        yield headline(figures | {"training": duration(metrics["time/total_seconds"])})
    else:
        yield paragraph("No epoch has been recorded.")
    yield summary(blocks[1:])
    if run.data.params.get("data.refit") == "True":
        yield paragraph(REFITTED)


def _findings(run: Run, tables: Tables) -> str:
    if tables["findings"].is_empty():
        return section("Findings", "", paragraph("None of the doctor's rules applies."))
    hint = f"To try some advice: geolip train {run.info.run_id[:8]} ADVICE"
    return section("Findings", hint, table(tables["findings"].to_dicts()))


def _curves(metric: str, tables: Tables) -> Iterator[str]:
    curves = tables["curves"]
    hint = "Both should fall. If the validation loss turns up again, the model is overfitting."
    yield chart("Loss", hint, charts.curves(curves, "train/loss", "val/loss", title="loss"))
    if metric != "loss":
        figure = charts.curves(curves, f"train/{metric}", f"val/{metric}", title=metric)
        hint = "It should level off before the end. The best validation epoch is the one kept."
        yield chart("Score", hint, figure)


def _gallery(config: Config, anchors: "list[Anchor]") -> str:
    hint = "Each anchor is shown with the nearest tokens of some of the rows. "
    if config.model.reads_out:
        hint += "Those that move the answer most come first."
    else:
        hint += "This shows what the layers notice, and not why the model answers as it does."
    return section("What the anchors stand for", hint, gallery(anchors)) if anchors else ""


def _from_weights(config: Config, tables: Tables) -> Iterator[str]:
    if "constellation" in tables:
        hint = (
            "Each dot is an example in the last layer, and like examples should gather. "
            "The stars show the directions in which the anchors lie."
        )
        yield chart("Constellation", hint, charts.constellation(tables["constellation"]))
    has_anchors = config.is_network and config.model.architecture != "plain"
    if has_anchors and not {"confusion", "anchor_use"} & tables.keys():
        note = "The other charts need the run's weights and its data, which are not at hand."
        yield section("Predictions", "", paragraph(note))


def _errors(tables: Tables) -> Iterator[str]:
    about = tables["held_out"].row(0, named=True) if "held_out" in tables else {}
    rows = "out-of-fold predictions" if about.get("is_folds") else "validation rows"
    if "confusion" in tables:
        hint = f"A good model has its {rows} on the diagonal. The rest are its mistakes."
        yield (matrix := chart("Confusion matrix", hint, charts.confusion(tables["confusion"])))
        pairs = tables["confusion"].filter(pl.col("true") != pl.col("predicted"))
        top = pairs.sort("count", descending=True, maintain_order=True).head(CONFUSIONS)
        if len(top):
            hint = f"These are {top['count'].sum():,} of its {pairs['count'].sum():,} mistakes."
            yield section("Commonest confusions", hint, table(top.to_dicts()), wide=not matrix)
    if "predictions" in tables and about:
        hint = (
            f"Each point is one of {about['rows']:,} {rows}. A perfect model has all on the line."
        )
        yield chart(
            "Predicted against true", hint, charts.predicted(tables["predictions"], about["column"])
        )
    if about:
        count = "" if about["wrong"] is None else f" It gets {about['wrong']:,} of them wrong."
        hint = f"It predicts {about['column']} for {about['rows']:,} {rows}.{count}"
        worst = tables["mistakes"].to_dicts() if "mistakes" in tables else []
        hint += " These are the furthest off, and some may have a wrong label." * bool(worst)
        yield section(
            "Worst mistakes" if worst else "Mistakes", hint, table(worst) if worst else ""
        )


def _health(config: Config, tables: Tables) -> str:
    hint = (
        "In a healthy model many anchors are active, embeddings are not all alike (a similarity "
        "near 1), and the geometry changes what the layer computes (a film_distance above 0)."
    )
    names = "embedding_similarity film_distance"
    if config.model.architecture == "readout":
        hint = "In a healthy read-out many anchors are active, and the similarity is well below 1."
    if config.model.attention == "anchor":
        hint += " Collisions near 1 mean that the memory is crowded."
        names += " collisions slot_use"
    scales = {"active_anchors": (0, config.model.n_anchors), **_scales(names)}
    return chart(
        "Is the geometry in use?", hint, charts.by_layer(tables["geometry"], scales), wide=True
    )


def _details(config: Config, tables: Tables) -> Iterator[str]:
    geometry, curves = tables["geometry"], tables["curves"]
    if "anchor_use" in tables:
        role = "is written to" if config.model.attention == "anchor" else "is the nearest"
        hint = (
            f"How often each anchor {role}. An even colour is best. {_unused(tables['anchor_use'])}"
        )
        yield chart("Anchor use", hint, charts.anchor_use(tables["anchor_use"]), wide=True)
    gradients = sorted(name for name in set(geometry["statistic"]) if name.startswith("grad_"))
    hint = "The norm of the validation loss's gradient in each part. At 0, it is not learning."
    for title, how, names in (*_DETAILS, ("Gradients", hint, " ".join(gradients))):
        yield chart(title, how, charts.by_layer(geometry, _scales(names)), wide=True)
    logged = sorted(set(curves["metric"]))
    extra = [key for key in logged if re.fullmatch("train/(?!initial_).*_loss", key)]
    hint = "Before their weights. Each should fall or stay level."
    yield chart("Geometric losses", hint, charts.curves(curves, *extra, title="loss"))
    actions = [key for key in logged if key.startswith("balancer/") and key != "balancer/level"]
    hint = "The regularisation set after each epoch, and the anchors re-seeded in each layer."
    yield chart("Balancer", hint, charts.curves(curves, *actions, title="value"))


def _unused(use: pl.DataFrame) -> str:
    parts = [
        f"in layer {rows['layer'][0]}, {listing(rows['anchor'], 20)}".replace("'", "")
        for rows in use.filter(share=0).partition_by("layer")
    ]
    return f"These are unused, and left white: {'; '.join(parts)}." if parts else "All are used."


def _scales(names: str) -> dict[str, tuple[float, float] | None]:
    return {name: (0, 1) if any(s in name for s in _SHARES) else None for name in names.split()}
