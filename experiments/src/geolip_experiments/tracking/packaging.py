"""A trained model as a folder that `mlflow.pyfunc.load_model` opens, with or without the lab."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import mlflow.pyfunc
import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import Array

import geolip_data
import geolip_experiments
import geolip_model
from geolip_experiments.config import dump
from geolip_experiments.errors import UserError
from geolip_experiments.trained import TrainedModel

# The lab's own packages travel as code, since their names are not on PyPI.
_CODE = (geolip_experiments, geolip_data, geolip_model)
_REQUIREMENTS = ("mlflow", "numpy", "pillow", "pydantic", "pyyaml", "rich", "safetensors", "torch")

_ENTRY = """\
from mlflow.models import set_model

from geolip_experiments.tracking.packaging import RegisteredModel

set_model(RegisteredModel())
"""


class RegisteredModel(PythonModel):
    """Registered versions import this class by name, so it must stay where it is."""

    def load_context(self, context: Any) -> None:
        path = context.artifacts["weights"]
        self.model = TrainedModel.from_bytes(Path(path).read_bytes(), path)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        columns = list(self.model.task.columns)
        rows = list(model_input[columns].itertuples(index=False, name=None))
        try:
            return pd.DataFrame(self.model.predict([r if len(r) > 1 else r[0] for r in rows]))
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def save_model(model: TrainedModel, weights: bytes, scratch: Path) -> Path:
    files = {"weights": scratch / "best.safetensors", "config": scratch / "config.yaml"}
    files["weights"].write_bytes(weights)
    files["config"].write_text(dump(model.config), encoding="utf-8")
    (entry := scratch / "model.py").write_text(_ENTRY)

    columns, example = model.task.columns, model.task.example()
    matrix = Array(Array(DataType.double))
    inputs = [ColSpec(matrix if kind == "matrix" else kind, name) for name, kind in columns.items()]
    row = example if len(columns) > 1 else (example,)
    libraries = (*_REQUIREMENTS, *model.task.requirements)
    answer = model.predict([example])[0]
    outputs = [ColSpec("string" if isinstance(v, str) else "double", k) for k, v in answer.items()]
    with _quietly_and_alone():
        mlflow.pyfunc.save_model(
            scratch / "model",
            python_model=str(entry),
            artifacts={name: str(path) for name, path in files.items()},
            code_paths=[package.__path__[0] for package in _CODE] + _own_code(model),
            signature=ModelSignature(Schema(list(inputs)), Schema(list(outputs))),
            input_example=pd.DataFrame(
                {name: [value] for name, value in zip(columns, row, strict=True)}
            ),
            pip_requirements=[f"{n}=={metadata.version(n).split('+')[0]}" for n in libraries],
            metadata={"geolip": {"task": model.config.task, "scores": model.scores}},
        )
    return scratch / "model"


def _own_code(model: TrainedModel) -> list[str]:
    """The module or package of a user's task."""
    if ":" not in model.config.task:
        return []
    top = sys.modules[model.config.task.partition(":")[0].partition(".")[0]]
    return list(getattr(top, "__path__", [str(top.__file__)]))


@contextmanager
def _quietly_and_alone() -> Iterator[None]:
    """MLflow would narrate the save, and copy in the lock file of any uv project it runs within."""
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with (
            mock.patch.dict(os.environ, MLFLOW_UV_AUTO_DETECT="false"),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logger.setLevel(level)
