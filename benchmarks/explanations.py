"""Whether explanations are faithful: hide the three tokens with the most evidence, or any three.

python -m benchmarks.explanations text-pretrained data.source=PATH [KEY=VALUE...]

Words are deleted from the text and patches are painted grey, so the encoder sees the change too.
"""

import random
import sys
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
from scipy.special import logit

from benchmarks.heads import trained
from geolip_experiments.config import load_config
from geolip_experiments.held_out import own_rows
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Token

ROWS, HIDDEN, DRAWS = 500, 3, 5
SCALES: dict[str, Any] = {
    "probability": np.array,
    "log-odds": lambda p: logit(np.clip(p, 1e-6, 1 - 1e-6)),
}


def without(tokens: list[Token]) -> Any:
    """The raw input with these of its tokens hidden."""
    if (text := tokens[0].text) is not None:
        gone = {place for token in tokens for place in range(*token.span or (0,))}
        return " ".join("".join(c for n, c in enumerate(text) if n not in gone).split()) or "."
    picture = np.array(tokens[0].picture).transpose(1, 2, 0)
    for left, top, right, bottom in (token.box for token in tokens if token.box):
        picture[top:bottom, left:right] = 128
    return picture


@torch.no_grad()
def measure(model: Any) -> dict[str, list[list[float]]]:
    """For test rows: how far each way of hiding lowers the likeliest label, on each scale."""
    data, rng = own_rows(model, "test"), random.Random(0)
    assert data.test
    ((column, cells),), drops = data.cells["test"].items(), defaultdict(list)
    for row in rng.sample(range(len(cells)), min(ROWS, len(cells))):
        batch = data.test.take(torch.tensor([row])).sample(1)
        (positions,) = model.task.name_positions(
            model.network, batch, {column: cells[row : row + 1]}
        )
        tokens = {token.span or token.box: token for token in positions}
        raw = without([positions[0]._replace(span=None, box=None)])
        why, totals = model.explain(raw, None), Counter[Any]()
        for _, token, contribution in why.evidence:
            totals[token.span or token.box] += contribution
        if len(tokens) > HIDDEN and totals.keys() <= tokens.keys():
            top = [tokens[place] for place, _ in totals.most_common(HIDDEN)]
            draws = [rng.sample(list(tokens.values()), HIDDEN) for _ in range(DRAWS)]
            answers = model.predict([raw, *map(without, [top, *draws])])
            before, after, *others = (chance(each, why.label) for each in answers)
            for name, scale in SCALES.items():
                start = scale(before)
                drops[name].append([start - scale(after), start - np.mean(scale(others))])
    return drops


def chance(answer: dict[str, Any], label: str) -> float:
    listed = {each["label"]: each["probability"] for each in answer.get("top", ())}
    return answer.get("probabilities", listed)[label]


def main(preset: str, *overrides: str) -> None:
    setup = Setup.load(load_config(preset, overrides))
    model = trained(setup.config, setup.data)
    drops = measure(model.changed({"predict.top_k": len(model.info.get("classes", ())) or None}))
    for name, rows in drops.items():
        top, anywhere = np.mean(rows, 0)
        print(
            f"On {len(rows)} rows, the {name} falls by {top:.3f} without the most evidence and by "
            f"{anywhere:.3f} at random: {top / anywhere:.1f} times as much."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
