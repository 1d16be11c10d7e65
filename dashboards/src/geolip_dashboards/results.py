"""A sweep as MLflow holds it. Runs that were deleted there are left out."""

import json
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from mlflow.entities import Run

from geolip_dashboards.effects import effects
from geolip_experiments.config import flatten
from geolip_experiments.console import say
from geolip_experiments.errors import UserError
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.store import Store
from geolip_tuning.standings import Result, Standings


@dataclass(frozen=True)
class SweepResults:
    run: Run
    standings: Standings
    members: dict[str, Run]
    """Its trials and repeats, by run id."""

    @classmethod
    def read(cls, store: Store, run: Run) -> Self:
        if run.data.tags[tags.KIND] != "sweep":
            raise UserError(f"{run.info.run_name} ({run.info.run_id}) is one run, and not a sweep.")
        return cls.of(run, store.search({tags.SWEEP: run.info.run_id}, run.info.experiment_id))

    @classmethod
    def of(cls, run: Run, members: list[Run]) -> Self:
        own = run.data.tags
        second = own.get(tags.SECOND_OBJECTIVE) or None
        standings = Standings(map(_result, members), own[tags.GOAL] == "max", second)
        return cls(run, standings, {member.info.run_id: member for member in members})

    @property
    def name(self) -> str:
        return self.run.info.run_name

    @property
    def metric(self) -> str:
        return f"val/{self.run.data.tags[tags.METRIC]}"

    def counts(self) -> str:
        states = Counter(t.state.lower().replace("fail", "failed") for t in self.standings.trials)
        return ", ".join(f"{count} {state}" for state, count in states.items()) or "no trials"

    def promote_command(self) -> str:
        return f"geolip promote {shlex.quote(self.name)} --model NAME"

    def check_any_complete(self) -> None:
        if not self.standings.complete:
            raise UserError(
                f"The sweep {self.name} has no complete trial. If its runs were deleted, restore "
                "them in the MLflow UI, or start afresh under another --name."
            )

    def choose(self, number: int | None) -> Result:
        """The trial to promote: the one numbered, or else the winner."""
        standings = self.standings
        if number is not None:
            for trial in standings.trials:
                if trial.number == number:
                    return trial
            raise UserError(f"The sweep {self.name} has no trial {number}.")
        self.check_any_complete()
        assert standings.winner
        if len(standings.front) > 1:
            options = [
                f"  --trial {trial.number}: {self.metric} {trial.value:.4f}, "
                f"{getattr(trial, str(standings.second)):,.0f} {standings.second}"
                for trial in standings.front
            ]
            question = f"The sweep {self.name} has two objectives. Which trial on its Pareto front?"
            raise UserError("\n".join([question, *options]))
        return standings.front[0] if standings.front else standings.winner

    def summary(self) -> dict[str, Any]:
        standings = self.standings
        in_order = sorted(standings.trials, key=lambda trial: trial.number)
        return {
            "run_id": self.run.info.run_id,
            "name": self.name,
            "metric": self.metric,
            "trials": [self._describe(trial) for trial in in_order],
            "best": standings.winner and self._describe(standings.winner),
            "pareto": [trial.number for trial in standings.front],
            "verdict": standings.verdict(),
            "rivals": [
                {
                    "name": rival.name,
                    "mean": rival.spread.mean,
                    "std": rival.spread.std,
                    "seeds": len(rival.spread.values),
                    "n_parameters": rival.parameters,
                    "seconds": rival.seconds,
                }
                for rival in standings.rivals()
            ],
            "effects": effects(standings) if self.run.data.tags.get(tags.ABLATION) else [],
        }

    def _describe(self, trial: Result) -> dict[str, Any]:
        spread = self.standings.spread(trial)
        return {
            "number": trial.number,
            "run_id": trial.run_id,
            "state": trial.state,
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


def find_run(store: Store, reference: str, trial: int | None = None) -> Run:
    """One run. A sweep stands for its winner, or for the `trial` of that number."""
    run = store.find(reference)
    if run.data.tags[tags.STATE] in ("RUNNING", "INTERRUPTED"):
        say(f"{run.info.run_name} has not finished, so this is its result so far.", "yellow")
    if run.data.tags[tags.KIND] == "sweep" or trial is not None:
        return store.find(SweepResults.read(store, run).choose(trial).run_id)
    return run


def comparison(store: Store, runs: list[Run]) -> dict[str, Any]:
    configs = [
        flatten(store.config_of(run)) | {"parameters": int(run.data.params.get("parameters", 0))}
        for run in runs
    ]
    settings = {key: [config[key] for config in configs] for key in configs[0]}
    keys = sorted({key for run in runs for key in run.data.metrics})
    # Not `val/`, which holds the last epoch, whose weights are not the ones kept.
    groups = ("best/", "test/", "train/", "time/", "geometry/")
    return {
        "run_ids": [run.info.run_id for run in runs],
        "settings": {key: row for key, row in settings.items() if row.count(row[0]) < len(row)},
        "metrics": {
            key: [run.data.metrics.get(key) for run in runs]
            for group in groups
            for key in keys
            if key.startswith(group)
        },
    }


def score_of(run: Run) -> float | None:
    own = run.data.tags
    return None if own[tags.STATE] == "FAIL" else run.data.metrics.get(f"best/{own[tags.METRIC]}")


def _result(run: Run) -> Result:
    own, metrics = run.data.tags, run.data.metrics
    return Result(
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
    )
