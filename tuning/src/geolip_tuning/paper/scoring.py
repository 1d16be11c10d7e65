"""Scoring the contenders' models on the same test rows, and recording that this was done."""

import json
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from mlflow.entities import Run, RunTag

from geolip_data import Split
from geolip_experiments.config import flatten, override
from geolip_experiments.console import say
from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.held_out import own_rows
from geolip_experiments.predictor import Predictor
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import PredictorTask
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.models import run_weights
from geolip_experiments.tracking.record import last_step, safe_key
from geolip_experiments.tracking.store import Store
from geolip_experiments.training.loop import Trainer
from geolip_tuning.paper.contenders import Contender, contenders
from geolip_tuning.paper.intervals import Score, centred, deal, estimate, jackknife

FEWEST_ROWS = 5


def paper_table(store: Store, sources: Sequence[Run], control: str | None) -> dict[str, Any]:
    rows = contenders(store, sources)
    names = [row.name for row in rows]
    if (control := control or names[0]) not in names:
        raise UserError(f"--control is one of {', '.join(names)}.{did_you_mean(control, names)}")
    goals = {(run.data.tags[tags.METRIC], run.data.tags[tags.GOAL]) for run in sources}
    if len(goals) > 1:
        raise UserError(f"These have different scores: {' and '.join(name for name, _ in goals)}.")
    [(metric, goal)] = goals
    scorer = _Scorer(store, metric)
    scores = {row.name: scorer.by_seed(row) for row in rows}
    return {
        "metric": f"test/{metric}",
        "higher_is_better": goal == "max",
        "control": control,
        "test_rows": scorer.count,
        "earlier_uses": _record_use(store, sources, scorer.digest),
        "rows": [_summary(row, scores[row.name], scores[control]) for row in rows],
    }


def _summary(row: Contender, own: dict[int, Score], control: dict[int, Score]) -> dict[str, Any]:
    difference = {f"difference{end}": None for end in ("", "_low", "_high")}
    gap = difference.values() if own is control else estimate(own, control)
    return {
        "name": row.name,
        "seeds": len(own),
        **estimate(own)._asdict(),
        **dict(zip(difference, gap, strict=True)),
        "parameters": int(row.runs[0].data.params.get("parameters", 0)),
        "seconds": statistics.median(r.data.metrics.get("time/total_seconds", 0) for r in row.runs),
        "scores": [own[seed].value for seed in sorted(own)],
        "run_ids": [run.info.run_id for run in row.runs],
    }


def _record_use(store: Store, sources: Sequence[Run], rows: str) -> list[str]:
    """Gives the times at which these test `rows` were used for a table before, by any run."""
    users = store.search({tags.TEST_ROWS: rows}, deleted=True)
    earlier = sorted({time for run in users for time in json.loads(run.data.tags[tags.TEST_USED])})
    times = json.dumps([*earlier, datetime.now(UTC).isoformat(timespec="milliseconds")][-200:])
    for run in sources:
        own = [RunTag(tags.TEST_USED, times), RunTag(tags.TEST_ROWS, rows)]
        store.client.log_batch(run.info.run_id, tags=own)
    return earlier


class _Scorer:
    """Reads the test rows once for each way in which models prepare them."""

    def __init__(self, store: Store, metric: str) -> None:
        self.store, self.metric, self.count = store, metric, 0
        self.digest = ""  # of the test rows
        self._last: tuple[str, Split, np.ndarray | None] | None = None
        self._blocks: list[np.ndarray] = []  # of the first model

    def by_seed(self, row: Contender) -> dict[int, Score]:
        say(f"Scoring {row.name} on test rows.")
        seeds = [int(run.data.params["seed"]) for run in row.runs]
        if len(set(seeds)) < len(seeds):
            raise UserError(f"Two runs of {row.name} have the same seed. Name only one of them.")
        return {seed: self._score(run) for seed, run in zip(seeds, row.runs, strict=True)}

    def _score(self, run: Run) -> Score:
        model = self._model(run)
        (rows, groups), key = self._rows(model, run), f"test/{self.metric}"
        if not isinstance(task := model.task, PredictorTask):  # which keeps no row's output
            blocks = [rows.take(torch.from_numpy(block)) for block in self._deal(len(rows), groups)]
            self._log(run, scores := model.score(rows, "test"))
            return centred(scores[key], np.array([model.score(b, "test")[key] for b in blocks]))
        with torch.no_grad():
            batches = rows.to(model.device).batches(model.config.train.batch_size)
            held_out = task.hold_out(model.network, batches)
        self._log(run, {f"test/{k}": v for k, v in task.scores(held_out, task.calibration).items()})

        def measure(places: np.ndarray) -> float:
            some = {name: tensor[places] for name, tensor in held_out.items()}
            return task.scores(some, task.calibration)[self.metric]

        return jackknife(
            measure, self._deal(len(held_out["truth"]), task.clusters(held_out, groups))
        )

    def _log(self, run: Run, scores: dict[str, float]) -> None:
        """Not those of a model that was trained again, whose weights are not the run's."""
        if tags.WEIGHTS in run.data.tags and f"test/{self.metric}" not in run.data.metrics:
            logged = {safe_key(name): value for name, value in scores.items()}
            self.store.log_scores(run.info.run_id, logged, last_step(run))

    def _deal(self, rows: int, clusters: np.ndarray | None) -> list[np.ndarray]:
        if rows < FEWEST_ROWS:
            raise UserError(f"An interval needs {FEWEST_ROWS} test rows, and there are {rows}.")
        if len(blocks := deal(np.arange(rows) if clusters is None else clusters)) < 2:
            raise UserError("An interval needs test rows from two groups, and there is only one.")
        self.count, self._blocks = self.count or rows, self._blocks or blocks
        is_same = rows != self.count or all(map(np.array_equal, blocks, self._blocks))
        if len(blocks) != len(self._blocks) or not is_same:
            raise UserError("These models group or cut the test rows differently, and do not pair.")
        return blocks

    def _model(self, run: Run) -> Predictor:
        if tags.WEIGHTS in run.data.tags:
            return Predictor.from_bytes(run_weights(self.store, run), run.info.run_name)
        say(f"The weights of {run.info.run_name} were not kept, so it is trained again.")
        setup = Setup.load(override(self.store.config_of(run), {"train.workers": 1}), run)
        if setup.tags[tags.DATA] != run.data.tags[tags.DATA]:
            raise UserError(f"The data in {setup.config.data.source} has changed since that run.")
        list((trainer := Trainer(setup.config, setup.data, pretrained=setup.pretrained)).epochs())
        return trainer.best_model()

    def _rows(self, model: Predictor, run: Run) -> tuple[Split, np.ndarray | None]:
        """With their groups."""
        settings = {k: v for k, v in flatten(model.config).items() if k.startswith(("data", "opt"))}
        key = repr([settings, model.val_fingerprint, model.info | {"calibration": None}])
        if self._last is None or self._last[0] != key:
            data = own_rows(model, "test")
            if not (data.test and data.identity):
                raise UserError(f"{run.info.run_name} has no test rows. Set data.test_fraction.")
            ids = sha256(np.unique(data.identity.assignments.ids["test"]).data).hexdigest()[:16]
            if (self.digest or ids) != ids:
                raise UserError(f"{run.info.run_name} has other test rows, so it cannot be paired.")
            self.digest, self._last = ids, (key, data.test, data.identity.groups.get("test"))
        return self._last[1:]
