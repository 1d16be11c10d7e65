"""A trained model as a folder that `mlflow.pyfunc.load_model` opens, with or without the lab."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

from geolip_data.encoders import EncoderFiles
from geolip_experiments.archive import read_header
from geolip_experiments.bundling import lab_archive
from geolip_experiments.config import Config, dump, modules_of, references
from geolip_experiments.environment import environment
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.predictor import Predictor
from geolip_experiments.user_code.files import reachable
from geolip_experiments.user_code.trust import trust

_REQUIREMENTS = "filelock mlflow-skinny numpy pandas pydantic pyyaml rich safetensors torch tqdm"
_ENTRY = """\
import sys
from pathlib import Path

from mlflow.models import set_model

sys.path.append(str(Path(__file__).parent / "code" / "geolip.zip"))

from geolip_experiments.tracking.packaging import RegisteredModel

set_model(RegisteredModel())
"""


class RegisteredModel(PythonModel):
    """Registered versions import this class by name, so it must stay where it is."""

    def load_context(self, context: Any) -> None:
        path = context.artifacts["weights"]
        weights = Path(path).read_bytes()
        trust(read_header(weights, path)["config"].get("code", {}))  # MLflow runs a model's code
        self.model = Predictor.from_bytes(weights, path)
        if "encoder" in context.artifacts:
            self.model.info["encoder_copy"] = context.artifacts["encoder"]

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        columns = list(self.model.task.columns)
        rows = list(model_input[columns].itertuples(index=False, name=None))
        try:
            top_k = (params or {}).get("top_k")
            model = self.model.changed({"predict.top_k": top_k}) if top_k else self.model
            return pd.DataFrame(model.predict([r if len(r) > 1 else r[0] for r in rows]))
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def save_model(
    model: Predictor, weights: bytes, scratch: Path, encoder: EncoderFiles | None
) -> Path:
    """`encoder` is a copy in `scratch`. No file of the folder names a path of this machine."""
    files = {"weights": scratch / "best.safetensors", "config": scratch / "config.yaml"}
    files["weights"].write_bytes(weights)
    files["config"].write_text(dump(model.config), encoding="utf-8")
    for name, source in model.config.code.items():  # to be read. The weights hold what is run.
        files["code"] = scratch / "own" / "code"
        write_atomically(files["code"] / name, source.encode())
    files |= {"encoder": encoder.folder} if encoder else {}
    archive, rename = lab_archive(whole=bool(references(model.config)))
    (scratch / "geolip.zip").write_bytes(archive)
    code = [str(scratch / "geolip.zip"), *_installed_task(model.config)]
    (entry := scratch / "model.py").write_text(_ENTRY)

    columns, example = model.task.columns, model.task.example()
    matrix = Array(Array(DataType.double))
    types: dict[str, Any] = {"matrix": matrix, "any": AnyType()}
    inputs = [ColSpec(types.get(kind, kind), name) for name, kind in columns.items()]
    row = example if len(columns) > 1 else (example,)
    libraries = (*_REQUIREMENTS.split(), *model.task.requirements)
    copied = replace(model, info=model.info | {"encoder_copy": encoder and encoder.name})
    answer = {key: value for key, value in copied.predict([example])[0].items() if key != "top"}
    kinds: dict[type, Any] = {str: "string", list: AnyType(), dict: AnyType()}
    outputs = [ColSpec(kinds.get(type(v), "double"), k) for k, v in answer.items()]
    top_k = ParamSchema([ParamSpec("top_k", DataType.long, 0)])
    params: Any = top_k if "classes" in model.info else None
    with _quietly_and_alone():
        mlflow.pyfunc.save_model(
            scratch / "model",
            python_model=str(entry),
            artifacts={name: str(path) for name, path in files.items()},
            code_paths=code,
            signature=ModelSignature(Schema(list(inputs)), Schema(list(outputs)), params),
            input_example=pd.DataFrame([dict(zip(columns, row, strict=True))]),
            pip_requirements=[f"{n}=={metadata.version(n).split('+')[0]}" for n in libraries],
            metadata={"geolip": {"task": model.config.task, "scores": model.scores}},
        )
    folder = scratch / "model"
    (folder / entry.name).write_text(rename(_ENTRY))  # which MLflow has run by now
    described = Model.load(folder)
    described.flavors["python_function"]["model_code_path"] = entry.name
    for artifact in described.flavors["python_function"]["artifacts"].values():
        artifact["uri"] = artifact["path"]
    described.save(folder / "MLmodel")
    return folder


def _installed_task(config: Config) -> list[str]:
    """The files of a task of which the config has no copy. PyPI may lack it."""
    if "__main__" in modules_of(config):
        raise UserError(
            "No other process could load this model's class, so it cannot be registered. Move "
            "that to a module, and train it from there."
        )
    module, is_own, _ = config.task.partition(":")
    if not is_own or reachable(module, config.code.get):
        return []
    top = sys.modules[module.partition(".")[0]]
    return list(getattr(top, "__path__", [str(top.__file__)]))


@contextmanager
def _quietly_and_alone() -> Iterator[None]:
    """MLflow would narrate the save, and copy in the lock file of any uv project it runs within."""
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    path = list(sys.path)  # to which the entry adds
    try:
        with (
            environment({"MLFLOW_UV_AUTO_DETECT": "false"}),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logger.setLevel(level)
        sys.path[:] = path
