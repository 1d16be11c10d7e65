"""A sweep as MLflow holds it. Runs that were deleted there are left out."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

from geolip_experiments.config import TOLERANCE
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import RESULTS, Store, is_deleted
from geolip_experiments.tracking.summary import baselines_in
from geolip_tuning.results.champion import Choice
from geolip_tuning.results.effects import effects
from geolip_tuning.results.importance import Importance, importances, what_mattered
from geolip_tuning.results.leaderboard import Leaderboard, TrialResult

if TYPE_CHECKING:
    from mlflow.entities import Run


@dataclass(frozen=True)
class SweepResults:
    """A sweep's run, with the leaderboard of its trials."""

    run: Run
    leaderboard: Leaderboard
    members: dict[str, Run]
    """Its trials and repeats, by run id."""
    deleted: tuple[str, ...] = ()
    """The ids of those that a user has deleted, and of autotune's champion if it is one."""

    @classmethod
    def read(cls, store: Store, run: Run, *metrics: str) -> Self:
        """With any further `metrics` of its trials, each named by the start of its key."""
        if run.data.tags[tags.KIND] != "sweep":
            raise UserError(f"{run.info.run_name} ({run.info.run_id}) is one run, and not a sweep.")
        own, members = run.data.tags, store.members(run, (*RESULTS, *metrics))
        champion = store.named(choice.champion) if (choice := Choice.from_tags(own)) else []
        deleted = tuple(sorted(r.info.run_id for r in (*members, *champion) if is_deleted(r)))
        members = [member for member in members if not is_deleted(member)]
        second = own.get(tags.SECOND_OBJECTIVE) or None
        maximize, smallest = own[tags.GOAL] == "max", own.get(tags.PREFER) == "smallest"
        tolerance = float(own.get(tags.TOLERANCE, TOLERANCE))
        leaderboard = Leaderboard(map(_result, members), maximize, second, smallest, tolerance)
        return cls(run, leaderboard, {member.info.run_id: member for member in members}, deleted)

    @property
    def name(self) -> str:
        return self.run.info.run_name

    @property
    def metric(self) -> str:
        return f"val/{self.run.data.tags[tags.METRIC]}"

    @property
    def choice(self) -> Choice | None:
        """If it is autotune's."""
        return Choice.from_tags(self.run.data.tags)

    @property
    def edits(self) -> str:
        """A digest of what users can change about it in the MLflow UI."""
        winner = self.leaderboard.winner
        facts = self.name, winner and winner.run_id, self.deleted
        return sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def counts(self) -> str:
        states = Counter(t.outcome for t in self.leaderboard.trials)
        return ", ".join(f"{count} {state}" for state, count in states.items()) or "no trials"

    @cached_property
    def importances(self) -> list[Importance]:
        return sorted(importances(self.leaderboard), key=lambda each: -each.share)

    def what_mattered(self) -> str:
        scored = [t for t in self.leaderboard.trials if t.value is not None or t.state == "FAIL"]
        return what_mattered(self.importances, len(scored))

    def promote_command(self) -> str:
        return f"geolip promote {shlex.quote(self.name)} --model NAME"

    def check_any_complete(self) -> None:
        if not self.leaderboard.complete:
            raise UserError(
                f"The sweep {self.name} has no complete trial. If its runs were deleted, restore "
                "them in the MLflow UI, or start afresh under another --name."
            )

    def choose(self, number: int | None) -> TrialResult:
        """The trial to promote: the one numbered, or else the winner."""
        leaderboard = self.leaderboard
        if number is not None:
            for trial in leaderboard.trials:
                if trial.number == number:
                    return trial
            raise UserError(f"The sweep {self.name} has no trial {number}.")
        self.check_any_complete()
        assert leaderboard.winner
        if len(leaderboard.front) > 1:
            options = [
                f"  --trial {trial.number}: {self.metric} {trial.value:.4f}, "
                f"{getattr(trial, str(leaderboard.second)):,.0f} {leaderboard.second}"
                for trial in leaderboard.front
            ]
            question = f"The sweep {self.name} has two objectives. Which trial on its Pareto front?"
            raise UserError("\n".join([question, *options]))
        return leaderboard.front[0] if leaderboard.front else leaderboard.winner

    def summary(self) -> dict[str, Any]:
        leaderboard = self.leaderboard
        in_order = sorted(leaderboard.trials, key=lambda trial: trial.number)
        return {
            "run_id": self.run.info.run_id,
            "name": self.name,
            "metric": self.metric,
            "trials": [self._describe(trial) for trial in in_order],
            "best": leaderboard.winner and self._describe(leaderboard.winner),
            "pareto": [trial.number for trial in leaderboard.front],
            "baselines": baselines_in(self.run.data.tags),
            "verdict": leaderboard.verdict(),
            "rivals": [
                {
                    "name": each.name,
                    "mean": each.spread.mean,
                    "std": each.spread.std,
                    "seeds": len(each.spread.values),
                    "n_parameters": each.parameters,
                    "seconds": each.seconds,
                }
                for each in leaderboard.seed_summaries()
            ],
            "effects": effects(leaderboard) if self.run.data.tags.get(tags.ABLATION) else [],
        }

    def _describe(self, trial: TrialResult) -> dict[str, Any]:
        spread = self.leaderboard.spread(trial)
        return {
            "number": trial.number,
            "run_id": trial.run_id,
            "state": "CUT_SHORT" if trial.outcome == "cut short" else trial.state,
            "value": trial.value,
            "mean": spread and spread.mean,
            "std": spread and spread.std,
            "seeds": spread and len(spread.values),
            "params": trial.settings,
            "n_parameters": trial.parameters,
            "epochs": trial.epochs,
            "seconds": trial.seconds,
            "reason": trial.reason or None,
        }


def note_unfinished(run: Run) -> None:
    if run.data.tags[tags.STATE] in ("RUNNING", "INTERRUPTED"):
        say(f"{run.info.run_name} has not finished, so this is its result so far.", "yellow")


def score_of(run: Run) -> float | None:
    own = run.data.tags
    return None if own[tags.STATE] == "FAIL" else run.data.metrics.get(f"best/{own[tags.METRIC]}")


def _result(run: Run) -> TrialResult:
    own, metrics = run.data.tags, run.data.metrics
    return TrialResult(
        number=int(own[tags.TRIAL]),
        settings=json.loads(own[tags.SETTINGS]),
        state=own[tags.STATE],
        default=own[tags.DEFAULT] == "True",
        repeat_of=int(own[tags.REPEAT_OF]) if tags.REPEAT_OF in own else None,
        value=score_of(run),
        loss=metrics.get("best/loss"),
        parameters=int(run.data.params.get("parameters", 0)) or None,
        seconds=metrics.get("time/total_seconds", 0),
        epochs=int(metrics.get("train/epoch", 0)),
        reason=own.get(tags.REASON, ""),
        run_id=run.info.run_id,
        curve=json.loads(own.get(tags.CURVE, "[]")),
    )
