"""The usual way to join Ray Tune, Optuna and MLflow, on our training loop, as the baseline."""

import tempfile
from pathlib import Path
from typing import Any

from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from geolip_data import Dataset
from geolip_experiments.config import Config, Settings, override
from geolip_experiments.tasks import load_data
from geolip_experiments.training.loop import Trainer


def run(base: Config, points: list[Settings], uri: str, slots: int | None) -> None:
    """With `slots`, its best settings: a class trainable, reused actors, capped concurrency."""

    def function(config: dict[str, Any], data: Dataset) -> None:
        for report in Trainer(override(base, config), data).epochs():
            tune.report(report.metrics)

    class Reusable(tune.Trainable):
        def setup(self, config: dict[str, Any], data: Any = None) -> None:
            self.data = data
            self.reset_config(config)

        def reset_config(self, new_config: dict[str, Any]) -> bool:
            self.trainer = Trainer(override(base, new_config), self.data)
            return True

        def step(self) -> dict[str, Any]:
            return next(self.trainer.epochs()).metrics | {"done": self.trainer.finished}

    trainable: Any = Reusable if slots else function
    space = {key: tune.choice(list({point[key] for point in points})) for key in points[0]}
    epochs = base.train.epochs
    with tempfile.TemporaryDirectory() as scratch:
        results = tune.Tuner(
            tune.with_parameters(trainable, data=load_data(base, Path(scratch))),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric="val/accuracy",
                mode="max",
                num_samples=len(points),
                search_alg=OptunaSearch(points_to_evaluate=points),
                scheduler=ASHAScheduler(max_t=epochs, grace_period=epochs),  # the same work as ours
                reuse_actors=bool(slots),
                max_concurrent_trials=slots,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[MLflowLoggerCallback(uri, experiment_name="geolip")],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    assert not results.errors and len(results) == len(points)
