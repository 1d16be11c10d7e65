"""The doctor's rules: from a run's history to what is wrong with it.

Losses are judged as shares of the untrained model's, so that the rules hold across tasks.
`python -m benchmarks.doctor` prints where healthy and faulty runs fall against each threshold.
"""

import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from geolip_experiments.config import Config, override
from geolip_experiments.errors import UserError
from geolip_experiments.history import EpochMetrics
from geolip_experiments.tasks import Finding, memory_findings, sphere_is_full, task_class

BLOWN_UP = 1.1  # an epoch's training loss
UNFIT = 0.5  # the last training loss
GAP = 0.12  # validation loss above training loss
RISE = 0.05  # validation loss above its lowest
STILL_MOVING = 0.1  # of the movement per epoch before overfitting
FEW_ACTIVE = 0.4  # of the anchors
COLLAPSED = 0.97  # mean cosine among embeddings
IDLE = 0.8  # of the untrained loss
IDLE_FILM = 0.005
SHUT, SATURATED = 0.02, 0.98
ENOUGH = {"n_anchors": 128, "manifold_dim": 16}  # below which it loses on real data

History = Sequence[EpochMetrics]


def diagnose(config: Config, history: History, state: str, reason: str = "") -> list[Finding]:
    """The findings for a run in `state`, causes before their symptoms."""
    if not config.is_network:
        return []
    if divergence := _divergence(config, history, reason):
        return [divergence]  # all else follows from it
    if not history:
        return []
    findings = [*_overfitting(config, history), *_geometry(config, history[-1])]
    # Fine-tuning starts from a low loss, and an unfinished run has not had its chance.
    if state == "COMPLETE" and not (config.train.init_from or overfitting_onset(history)):
        findings = [*_underfitting(config, history), *findings]
    findings = _with_task_rules(config, history, findings)
    if not config.train.init_from:
        return findings
    # Another architecture cannot start from the same weights.
    return [
        replace(each, advice=f"{each.advice} train.init_from=null")
        if re.search(r"model\.(?!dropout)", each.advice)
        else each
        for each in findings
    ]


def as_markdown(config: Config, history: History, state: str, reason: str) -> str:
    """The findings and the balancer's actions, for the run's page in MLflow."""
    findings, actions = diagnose(config, history, state, reason), describe_actions(history)
    lines = [f"- **{each.rule}**: {each.evidence} Try `{each.advice}`." for each in findings]
    return "\n".join(["### Doctor", *(lines or ["No findings."]), "", *actions])


def describe_actions(history: History) -> list[str]:
    """What the balancer did, a line for each action."""
    lines, level = [], 0.0
    for report in history:
        metrics, when = report.metrics, f"After epoch {report.epoch}, the balancer"
        if metrics.get("balancer/level", 0) > level:
            level = metrics["balancer/level"]
            lines.append(
                f"{when} raised dropout to {metrics['balancer/dropout']:.2g} and weight decay to "
                f"{metrics['balancer/weight_decay']:.2g}."
            )
        for key, count in metrics.items():
            if key.startswith("balancer/reseeded."):
                lines.append(
                    f"{when} re-seeded {count:.0f} anchors of layer {key.partition('.')[2]}."
                )
    return lines


def overfitting_onset(history: History) -> int | None:
    """The first of the epochs, two or more, that have overfitted without a break until now."""
    onset, lowest = None, history[0].metrics
    if "val/loss" not in lowest:
        return None
    for report in history:
        now = report.metrics
        lowest = min(lowest, now, key=lambda metrics: metrics["val/loss"])
        # Fine-tuning may start near zero, where any wobble is a large share.
        scale = max(now["train/initial_loss"], 0.5)
        apart = now["val/loss"] - now["train/loss"] > GAP * scale
        risen = now["val/loss"] - lowest["val/loss"] > RISE * scale
        worse = apart or (risen and now["train/loss"] < min(lowest["train/loss"], now["val/loss"]))
        onset = (onset or report.epoch) if worse else None
    return onset if onset and onset < history[-1].epoch else None


def dead_layers(config: Config, report: EpochMetrics) -> dict[int, float]:
    """Layers with too few anchors in use, and how many they have."""
    # A probe's batch is too small to visit more than a few dozen.
    least = max(FEW_ACTIVE * min(config.model.n_anchors, 24), min(config.model.n_anchors, 2))
    return _where(report, "active_anchors", lambda count: count < least)


def merged_layers(config: Config, report: EpochMetrics) -> dict[int, float]:
    if sphere_is_full(config):
        return {}
    return _where(report, "collapsed_anchors", lambda count: count > 0)


def _with_task_rules(config: Config, history: History, findings: list[Finding]) -> list[Finding]:
    try:
        task, config = task_class(config), override(config, {})
    except UserError:  # a task that is not installed here, or not trusted
        return findings
    try:
        return task.doctor_findings(config, history, findings)
    except Exception as error:  # a slip in a user's rule must not cost the run its record
        evidence = f"{task.__name__}.doctor_findings raised {error!r}."
        return [*findings, Finding("broken_rule", evidence, "")]


def _underfitting(config: Config, history: History) -> Iterator[Finding]:
    last = history[-1].metrics
    loss = min(last["train/loss"], last.get("val/loss", math.inf))  # the first is an epoch's mean
    if len(history) > 2 and last["train/loss"] > IDLE * last["train/initial_loss"]:
        loss = last["train/loss"]  # a low validation loss is then a linear model's beside it
    if (share := loss / max(last["train/initial_loss"], 1e-9)) > UNFIT:
        evidence = (
            f"After {len(history)} epochs the loss is {loss:.3g}, still "
            f"{share:.0%} of the untrained model's."
        )
        length = "steps" if config.train.steps else "epochs"
        advice = f"train.{length}={3 * getattr(config.train, length)}"
        if config.train.lr < 1e-3:
            advice += f" train.lr={max(1e-3, 3 * config.train.lr):.2g}"
        yield from memory_findings(config, history[-1])
        yield from _small_readout(config, share)
        yield Finding("underfitting", evidence, advice)


def _small_readout(config: Config, share: float) -> Iterator[Finding]:
    """For a run that underfits."""
    model = config.model
    small = [key for key, least in ENOUGH.items() if getattr(model, key) < least]
    if model.reads_out and small:
        evidence = (
            f"The loss stays at {share:.0%} of the untrained model's, and the read-out has only "
            f"{model.n_anchors} anchors in {model.manifold_dim} dimensions."
        )
        advice = " ".join(f"model.{key}={2 * ENOUGH[key]}" for key in small)
        yield Finding("small_readout", evidence, advice)


def _divergence(config: Config, history: History, reason: str) -> Finding | None:
    evidence = reason.partition(" Try ")[0] if reason.startswith("Diverged") else None
    if history and not evidence:
        peak, last = max(history, key=lambda r: r.metrics["train/loss"]), history[-1].metrics
        start, highest = last["train/initial_loss"], peak.metrics["train/loss"]
        # Only a classifier's first batch gives a steady measure of the untrained loss.
        ceiling = BLOWN_UP * max(start, 0.5) * (1 if "train/accuracy" in last else 2)
        if highest > ceiling and last["train/loss"] > UNFIT * start:
            evidence = (
                f"The training loss rose from {start:.3g} untrained to {highest:.3g} in epoch "
                f"{peak.epoch}, and ended at {last['train/loss']:.3g}."
            )
    advice = f"train.lr={min(config.train.lr / 10, 3e-3):.2g}"
    return Finding("divergence", evidence, advice) if evidence else None


def _overfitting(config: Config, history: History) -> Iterator[Finding]:
    if (onset := overfitting_onset(history)) is None:
        return
    last, lowest = history[-1].metrics, min(history, key=lambda r: r.metrics["val/loss"])
    evidence = (
        f"From epoch {onset}, validation falls behind training: the losses end at "
        f"{last['val/loss']:.3g} and {last['train/loss']:.3g}, and the lowest validation loss was "
        f"{lowest.metrics['val/loss']:.3g}, in epoch {lowest.epoch}."
    )
    speeds = [report.by_layer("quaternion_movement").values() for report in history]
    if all(speeds):
        before, since = (
            statistics.fmean(map(statistics.fmean, part))
            for part in (speeds[:onset], speeds[onset:])
        )
        moving = "is still moving" if since > STILL_MOVING * before else "has settled"
        evidence += (
            f" The geometry {moving}: the quaternion weights change by {since:.2%} an epoch, "
            f"against {before:.2%} before."
        )
    advice = f"model.dropout={min(0.9, config.model.dropout + 0.1):.2g}"
    advice += f" train.weight_decay={max(0.1, 3 * config.train.weight_decay):.2g}"
    if config.data.limit is not None:
        advice += " data.limit=null"
    yield Finding("overfitting", evidence, advice)


def _geometry(config: Config, last: EpochMetrics) -> Iterator[Finding]:
    model = config.model
    collapsed = _where(last, "embedding_similarity", lambda cosine: cosine > COLLAPSED)
    routes = model.attention == "anchor"  # the keys then matter, and not embeddings or FiLM
    if routes and not model.reads_out:
        collapsed = {}
    if collapsed:
        evidence = (
            f"The mean cosine among embeddings is {_list(collapsed)}: all positions look alike."
        )
        remedy = "loss.cv=1" if model.manifold_dim >= 4 else "model.manifold_dim=16"
        yield Finding("collapsed_embeddings", evidence, remedy)
    if merged := merged_layers(config, last):
        evidence = f"Anchors that coincide with another: {_list(merged)}, of {model.n_anchors}."
        yield Finding("collapsed_anchors", evidence, "train.balancer=true loss.spread=0.1")
    explained = collapsed | merged
    if dead := {
        layer: n for layer, n in dead_layers(config, last).items() if layer not in explained
    }:
        evidence = f"Anchors nearest to any position: {_list(dead)}, of {model.n_anchors}."
        yield Finding("dead_anchors", evidence, "train.balancer=true")

    if model.architecture == "geometric" and not (model.film or routes):
        evidence = "FiLM is off, so the geometry does not reach attention."
        yield Finding("unused_geometry", evidence, "model.film=true")
    elif not routes and (idle := _where(last, "film_distance", lambda size: size < IDLE_FILM)):
        evidence = (
            f"FiLM's distance from the identity is {_list(idle)}, so stream B ignores the geometry."
        )
        yield Finding("unused_geometry", evidence, f"train.lr={max(1e-3, 3 * config.train.lr):.2g}")

    if model.output == "additive":  # the gate then guards no path but the composition's
        return
    if shut := _where(last, "gate_opening", lambda opening: opening < SHUT):
        evidence = f"The gate's mean is {_list(shut)}, so the input passes by unchanged."
        yield Finding("shut_gate", evidence, f"model.gate_bias={max(-2, model.gate_bias + 2):g}")
    if wide := _where(last, "gate_opening", lambda opening: opening > SATURATED):
        evidence = f"The gate's mean is {_list(wide)}, so no residual path is left."
        yield Finding(
            "saturated_gate", evidence, f"model.gate_bias={min(0, model.gate_bias - 2):g}"
        )


def _where(report: EpochMetrics, statistic: str, test: Callable[[float], bool]) -> dict[int, float]:
    return {layer: value for layer, value in report.by_layer(statistic).items() if test(value)}


def _list(values: dict[int, float]) -> str:
    return ", ".join(f"{value:.3g} in layer {layer}" for layer, value in values.items())
