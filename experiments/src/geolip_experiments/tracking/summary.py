"""What a summary is made of, and that of one run. It opens with the verdict.

The terminal, a notebook, MLflow's description and a report each show the same summary.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from geolip_experiments import markdown
from geolip_experiments.history import CUT_SHORT
from geolip_experiments.tracking import tags

Baseline = dict[str, Any]  # its `name` and `metrics`, and perhaps its `predictor` or an `error`


class Command(str):
    """Something to type."""


Table = list[dict[str, str]]
Block = str | Command | Table


def sentences(blocks: Iterable[Block]) -> list[str]:
    return [str(block) for block in blocks if isinstance(block, str)]


def as_markdown(blocks: Iterable[Block]) -> str:
    def drawn(block: Block) -> str:
        if isinstance(block, str):
            return (markdown.code if isinstance(block, Command) else markdown.plain)(block)
        rows = (map(markdown.plain, row.values()) for row in block)
        return markdown.table(list(map(markdown.plain, block[0])), rows)

    return "\n\n".join(map(drawn, blocks))


def run_summary(own: Mapping[str, str], metrics: Mapping[str, float]) -> Iterator[Block]:
    """Of the run with these tags and latest metrics."""
    name, state = own[tags.METRIC], state_of(own[tags.STATE], own.get(tags.REASON, ""))
    if state not in ("complete", "running"):
        verb = "" if state == "failed" else "is "
        yield f"This run {verb}{state}. {own.get(tags.REASON, '')}".strip()
    if state == "failed":
        return
    if (value := metrics.get(f"best/{name}")) is not None:
        yield standing(own, value) or f"This model's val/{name} is {value:.4f}."
    for failed in (each for each in baselines_in(own) if "error" in each):
        yield f"A baseline failed, {failed['name']}: {failed['error']}"
    keys = [key.removeprefix("best/") for key in metrics if key.startswith("best/")]
    keys = sorted(set(keys) - {"epoch"}, key=lambda key: (key != name, key))
    scored = {
        "this model": {
            k.replace("best/", "val/"): v for k, v in metrics.items() if not k.startswith("val/")
        }
    }
    scored |= {each["name"]: each["metrics"] for each in baselines_in(own) if each["metrics"]}
    rows = [
        {"metric": key} | {who: f"{s[key]:.4f}" if key in s else "" for who, s in scored.items()}
        for key in (f"{split}/{each}" for split in ("val", "test") for each in keys)
        if key in scored["this model"]
    ]
    yield from [rows] if rows else ()


def state_of(state: str, reason: str) -> str:
    """In plain words."""
    if state == "COMPLETE" and reason.startswith(CUT_SHORT):
        return "cut short"
    return "failed" if state == "FAIL" else state.lower()


def baselines_in(own: Mapping[str, str]) -> list[Baseline]:
    """Of the run with these tags."""
    return json.loads(own.get(tags.BASELINES, "[]"))


def standing(own: Mapping[str, str], ours: float) -> str:
    """How the score `ours` stands beside the baselines of the run with these tags, if any."""
    metric, sign = f"val/{own[tags.METRIC]}", 1 if own[tags.GOAL] == "max" else -1
    rivals = [each for each in baselines_in(own) if metric in each["metrics"]]
    if not (rivals := sorted(rivals, key=lambda each: -sign * each["metrics"][metric])):
        return ""
    best, kind = rivals[0]["metrics"][metric], rivals[0].get("predictor")
    listed = "; ".join(f"{each['name']} {each['metrics'][metric]:.4f}" for each in rivals)
    score, lead = f"model's {metric} of {ours:.4f}", sign * (ours - best)
    if abs(lead) <= 1e-6:
        return f"This {score} is level with its best baseline's: {listed}."
    noise = noise_between(own, ours, best)
    if lead > 0:
        return f"This {score} is {lead:.4f} better than its best baseline's: {listed}. {noise}"
    advice = f" To keep that one, train with predictor={kind}." if kind else ""
    return f"A baseline beats this {score} by {-lead:.4f}: {listed}. {noise}{advice}"


def noise_between(own: Mapping[str, str], a: float, b: float) -> str:
    """For two scores on the same rows. Accuracies are compared as two independent shares, which
    is cautious."""
    rows = int(own.get(tags.VAL_ROWS, 0))
    if not (rows and own[tags.METRIC] == "accuracy" and 0 <= min(a, b) <= max(a, b) <= 1):
        return "The noise of that difference has not been measured."
    if abs(a - b) > 2 * math.sqrt((a * (1 - a) + b * (1 - b)) / rows):
        return f"That is more than chance would give on {rows:,} validation rows."
    return f"On {rows:,} validation rows, that may be noise."
