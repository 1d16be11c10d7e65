"""A run's report: how it scored, what is wrong with it, and what its geometry did."""

from collections.abc import Iterator
from pathlib import Path

from mlflow.entities import Run

from geolip_dashboards.queries.tables import Tables
from geolip_dashboards.report import run_charts as charts
from geolip_dashboards.report.html import (
    chart,
    code,
    headline,
    page,
    paragraph,
    section,
    table,
    task_chart,
)
from geolip_experiments.baselines import baselines_in, standing
from geolip_experiments.config import Config, dump
from geolip_experiments.console import duration
from geolip_experiments.tasks import Chart
from geolip_experiments.tracking import tags

# A title, how to read it, and its statistics.
_HEAT_MAPS = [
    (
        "Anchors",
        "Few active anchors, or any collapsed, waste the constellation. Drift is in radians.",
        "active_anchors anchor_entropy collapsed_anchors anchor_drift anchor_movement "
        "bridge_agreement",
    ),
    (
        "Memory",
        "Collisions near 1 mean that a key reads back mostly what others wrote. With most slots in "
        "use, the memory is full; with few, it has collapsed.",
        "collisions slot_use",
    ),
    (
        "Embeddings",
        "Similarity near 1, or rank and validity near 0, mean that positions look alike.",
        "embedding_similarity encoding_similarity train_val_similarity effective_rank cm_validity "
        "cv cv_dimension",
    ),
    (
        "Contributions",
        "A part that stays near 0 is idle. The four arms' shares add up to 1.",
        "gate_opening film_distance residual_contribution stream_agreement quaternion_movement "
        "cayley_movement arm_w arm_i arm_j arm_k",
    ),
]


def run_page(run: Run, config: Config, tables: Tables, own_charts: list[Chart]) -> str:
    own, architecture = run.data.tags, config.model.architecture
    state = own[tags.STATE].lower().replace("fail", "failed")
    subtitle = (
        f"A {architecture} model on {Path(config.data.source).name}. "
        f"Run {run.info.run_id}: {state}."
    )
    sections = [
        section("Result", "", *_result(run)),
        _findings(run, tables),
        *_curves(own[tags.METRIC], tables),
        *_from_weights(config, tables),
        *map(task_chart, own_charts),
        *_heat_maps(tables),
        section(
            "Config", "", f"<details><summary>All settings</summary>{code(dump(config))}</details>"
        ),
    ]
    return page(run.info.run_name, subtitle, sections)


def _result(run: Run) -> Iterator[str]:
    metrics, name = run.data.metrics, run.data.tags[tags.METRIC]
    beaten, beside = standing(run.data.tags, metrics.get(f"best/{name}"))
    if beaten:
        yield paragraph(beside)
    if "best/epoch" in metrics:
        scores = {f"val/{name}": f"best/{name}", f"test/{name}": f"test/{name}"}
        figures = {title: f"{metrics[key]:.4f}" for title, key in scores.items() if key in metrics}
        figures["best epoch"] = f"{metrics['best/epoch']:.0f} of {metrics['train/epoch']:.0f}"
        figures["parameters"] = f"{int(run.data.params['parameters']):,}"
        yield headline(figures | {"training": duration(metrics["time/total_seconds"])})
    else:
        yield paragraph("No epoch has been recorded.")
    if beside:
        keys = f"val/{name}", f"test/{name}"
        scored = ((each["name"], each["metrics"]) for each in baselines_in(run.data.tags))
        yield table([{"baseline": name} | {k: own.get(k) for k in keys} for name, own in scored])
    if reason := run.data.tags.get(tags.REASON):
        yield paragraph(reason)


def _findings(run: Run, tables: Tables) -> str:
    if tables["findings"].is_empty():
        return section("Findings", "", paragraph("None of the doctor's rules applies."))
    hint = f"To try some advice: geolip train {run.info.run_id[:8]} ADVICE"
    return section("Findings", hint, table(tables["findings"].to_dicts()))


def _curves(metric: str, tables: Tables) -> Iterator[str]:
    curves = tables["curves"]
    hint = "A widening gap is overfitting. The training loss includes dropout and augmentation."
    yield chart("Loss", hint, charts.curves(curves, "train/loss", "val/loss", title="loss"))
    if metric != "loss":
        figure = charts.curves(curves, f"train/{metric}", f"val/{metric}", title=metric)
        yield chart("Score", "The weights kept are those of the best validation epoch.", figure)
    logged = sorted(set(curves["metric"]))
    extra = [key for key in logged if key.endswith("_loss") and key != "train/initial_loss"]
    yield chart(
        "Geometric losses", "Before their weights.", charts.curves(curves, *extra, title="loss")
    )
    actions = [key for key in logged if key.startswith("balancer/") and key != "balancer/level"]
    hint = "The regularisation set after each epoch, and the anchors re-seeded in each layer."
    yield chart("Balancer", hint, charts.curves(curves, *actions, title="value"))


def _from_weights(config: Config, tables: Tables) -> Iterator[str]:
    if "constellation" in tables:
        hint = (
            "Each validation example's mean embedding in the last layer, with the anchors as stars."
        )
        yield chart("Constellation", hint, charts.constellation(tables["constellation"]))
    if "confusion" in tables:
        hint = "Validation rows. Those off the diagonal are mistakes."
        yield chart("Confusion matrix", hint, charts.confusion(tables["confusion"]))
    if "anchor_use" in tables:
        role = "is written to" if config.model.attention == "anchor" else "is the nearest"
        hint = f"How often each anchor {role}. The palest are unused."
        yield chart("Anchor use", hint, charts.anchor_use(tables["anchor_use"]), wide=True)
    if not {"confusion", "anchor_use"} & tables.keys() and config.model.architecture != "plain":
        note = "These charts need the run's weights and validation data, which are not at hand."
        yield section("Predictions", "", paragraph(note))


def _heat_maps(tables: Tables) -> Iterator[str]:
    geometry = tables["geometry"]
    for title, hint, statistics in _HEAT_MAPS:
        yield chart(title, hint, charts.heat_maps(geometry, statistics.split()), wide=True)
    gradients = sorted(name for name in set(geometry["statistic"]) if name.startswith("grad_"))
    hint = (
        "The norm of the validation loss's gradient in each part. Near 0, the part is not learning."
    )
    yield chart("Gradients", hint, charts.heat_maps(geometry, gradients), wide=True)
