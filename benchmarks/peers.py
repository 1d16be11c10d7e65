"""One peer's test error on the two tables in the working directory, for `benchmarks.tables`.

It runs in the peers' own environment. Their imports are not on their clock, though ours are.
"""

import json
import os
import sys
import time
from importlib.util import find_spec
from typing import Any

import pandas as pd
from sklearn import metrics


def flaml(rows: Any, task: dict[str, Any]) -> Any:
    from flaml import AutoML

    model, kind = AutoML(), task["problem_type"]
    options = {"metric": task["metric"], "time_budget": task["seconds"], "seed": task["seed"]}
    model.fit(
        dataframe=rows, label=task["target"], task=kind, mlflow_logging=False, verbose=0, **options
    )
    return model


def autogluon(rows: Any, task: dict[str, Any]) -> Any:
    from autogluon.tabular import TabularPredictor

    model = TabularPredictor(task["target"], task["problem_type"], task["metric"], verbosity=0)
    return model.fit(rows, time_limit=task["seconds"], presets="best_quality")


def main(peer: str, task: dict[str, Any]) -> None:
    if find_spec("ray"):
        sys.exit("AutoGluon would start a stock Ray. Use an environment without it.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    train, test = (pd.read_parquet(f"{name}.parquet") for name in ("train", "test"))
    truth, start = test.pop(task["target"]), time.monotonic()
    model = {"flaml": flaml, "autogluon": autogluon}[peer](train, task)
    if task["metric"] == "rmse":
        error = metrics.root_mean_squared_error(truth, model.predict(test))
    else:
        chances = pd.DataFrame(model.predict_proba(test)).sort_index(axis=1).to_numpy()
        is_auc = task["metric"] == "roc_auc"
        error = (
            1 - metrics.roc_auc_score(truth, chances[:, 1])
            if is_auc
            else metrics.log_loss(truth, chances)
        )
    print(json.dumps({"error": float(error), "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
