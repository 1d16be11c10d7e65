"""Choosing among predictors by their held-out outputs: one alone, or a weighted ensemble.

The ensemble is built by greedy selection with replacement (Caruana et al., 2004). It goes by the
loss, which is far less noisy than a score such as accuracy.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from geolip_experiments.config import override
from geolip_experiments.fitting import rank
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks._supervised import Supervised
from geolip_experiments.tasks._supervised.baselines.ensemble import assemble, member_weights
from geolip_experiments.tasks._supervised.baselines.pool import Member
from geolip_experiments.tasks._supervised.targets import offsets_in

STEPS = 25
PARTS = 5  # of the held-out rows, when the choice is itself cross-validated
MOST_VALUES = 3_000_000  # of all candidates' outputs, in a step of the selection


class Blend(NamedTuple):
    shares: dict[int, float]
    """Of some candidates, by their numbers. They add up to 1."""
    weights: dict[int, float]
    """Each share, times the scale that calibrates its candidate."""
    calibration: dict[str, Any]
    scores: dict[str, float]


class Selection:
    """The candidates hold out the same rows. `allows` says which of them may be used together."""

    def __init__(
        self,
        task: Supervised,
        candidates: Sequence[Predictor],
        allows: Callable[[Collection[int]], bool],
        moves_thresholds: bool = True,
    ) -> None:
        self.task, self.target, self.candidates, self.allows = task, task.target, candidates, allows
        self.moves_thresholds = moves_thresholds
        held = [each.held_out for each in candidates if each.held_out]
        self.truth = held[0]["truth"]
        self.outputs = torch.stack([each["outputs"].float() for each in held])
        self.rows = torch.randperm(len(self.truth), generator=torch.Generator().manual_seed(0))

    def finalists(self, among: Sequence[int], rows: Tensor | None = None) -> dict[str, Blend]:
        """The ensemble, if several candidates do better than one, and the best of each kind."""
        rows = self.rows if rows is None else rows
        some = rows[: max(1000, MOST_VALUES // (len(among) * self.target.outputs))]
        outputs, truth = self.outputs[list(among)][:, some], self.truth[some]
        outputs *= (scales := self.target.scale(outputs, truth))[:, None, None]
        shares = self._greedy(among, outputs, truth)
        found = {"ensemble": shares} if len(shares) > 1 else {}
        by_loss = [among[place] for place in self.target.error(outputs, truth).argsort().tolist()]
        for number in sorted(by_loss, key=lambda number: not self.allows([number])):
            found.setdefault(self.candidates[number].config.predictor or "network", {number: 1.0})
        scale = dict(zip(among, scales.tolist(), strict=True))
        return {kind: self._calibrated(shares, scale, rows) for kind, shares in found.items()}

    def winner(self, finalists: dict[str, Blend]) -> str | None:
        allowed = [kind for kind, blend in finalists.items() if self.allows(blend.shares)]
        return min(allowed, key=lambda kind: rank(self.task, finalists[kind].scores), default=None)

    def unbiased_score(self, among: Sequence[int]) -> float | None:
        """That of the whole choice, when each row is answered by a winner chosen without it."""
        if len(self.rows) < 4 * PARTS or not any(self.allows([number]) for number in among):
            return None
        outputs, offsets = torch.zeros(2, *self.outputs.shape[1:], dtype=torch.float64)
        for part in self.rows.tensor_split(PARTS):
            finalists = self.finalists(among, self.rows[~torch.isin(self.rows, part)])
            _, weights, calibration, _ = finalists[str(self.winner(finalists))]
            outputs[part] = calibration["scale"] * self._blended(weights, part)
            offsets[part] = offsets_in(calibration).double()
        return self.target.score(outputs, self.truth, offsets)[self.task.metric]

    def predictor(self, blend: Blend, info: dict[str, Any], start: dict[str, Tensor]) -> Predictor:
        """`info` and `start` are those of the data."""
        (first, _), *others = chosen = sorted(blend.shares.items(), key=lambda each: -each[1])
        if not others:
            own, scale = self.candidates[first], blend.calibration["scale"] * blend.weights[first]
            calibrated = own.info | {"calibration": blend.calibration | {"scale": scale}}
            return replace(own, info=calibrated, scores=blend.scores)
        models = [self.candidates[number] for number, _ in chosen]
        base = next((model for model in models if model.is_network), models[0])
        members = [
            _member(model, {"share": share, "weight": blend.weights[number]})
            for model, (number, share) in zip(models, chosen, strict=True)
        ]
        info, weights = assemble(info, start, members)
        config = override(base.config, {"predictor": "ensemble"})
        info["calibration"], rows = blend.calibration, (base.val_fingerprint, base.lineage)
        outputs = self._blended(blend.weights, torch.arange(len(self.truth)))
        held_out = (base.held_out or {}) | {"outputs": outputs}
        return Predictor(config, info, weights, blend.scores, *rows, held_out)

    def _greedy(self, among: Sequence[int], outputs: Tensor, truth: Tensor) -> dict[int, float]:
        picks: list[int] = []
        total, errors = torch.zeros_like(outputs[0]), []
        for step in range(1, STEPS + 1):
            each = self.target.error((total + outputs) / step, truth)
            fitting = (n for n in each.argsort().tolist() if self.allows({*picks, among[n]}))
            if (place := next(fitting, None)) is None:
                return {}
            picks.append(among[place])
            errors.append(each[place].item())
            total += outputs[place]
        picks = picks[: 1 + errors.index(min(errors))]
        return {number: picks.count(number) / len(picks) for number in dict.fromkeys(picks)}

    def _blended(self, weights: dict[int, float], rows: Tensor) -> Tensor:
        parts = [by * self.outputs[number, rows].double() for number, by in weights.items()]
        return torch.stack(parts).sum(0)

    def _calibrated(
        self, shares: dict[int, float], scales: dict[int, float], rows: Tensor
    ) -> Blend:
        weights = {number: share * scales[number] for number, share in shares.items()}
        outputs, truth, target = self._blended(weights, rows), self.truth[rows], self.target
        scale = target.scale(outputs, truth).item()
        calibration: dict[str, Any] = {"scale": scale, **target.interval(outputs, truth)}
        if self.moves_thresholds:
            calibration["offsets"] = target.offsets(scale * outputs, truth, self.task.metric)
        scores = self.task.scores({"outputs": outputs, "truth": truth}, calibration)
        return Blend(
            shares, weights, calibration, {f"val/{name}": value for name, value in scores.items()}
        )


def _member(model: Predictor, part: dict[str, float]) -> Member:
    if not model.is_network:
        (own,) = model.info["predictor"]["members"]
        return Member(own | part, member_weights(model.weights, 0))
    spec: dict[str, Any] = {"kind": "network", "reads": list(model.info["inputs"])}
    spec |= {"settings": asdict(model.config.model), "parameters": model.parameters}
    return Member(spec | part, {k: t for k, t in model.weights.items() if k != "neighbours"})
