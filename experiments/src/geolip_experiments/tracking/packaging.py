"""A trained model as a folder that `mlflow.pyfunc.load_model` opens, with or without the lab."""

import logging
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from importlib import metadata, util
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc.model import PythonModel
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

from geolip_data.encoders import EncoderFiles
from geolip_experiments.archive import read_header
from geolip_experiments.config import Config, dump, modules_of, references
from geolip_experiments.environment import environment
from geolip_experiments.errors import UserError
from geolip_experiments.files import write_atomically
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import as_user_error
from geolip_experiments.user_code.files import reachable
from geolip_experiments.user_code.trust import trust

# The lab's own packages travel as code, since their names are not on PyPI. Those that a built-in
# task needs come first.
_PACKAGES = ("experiments", "data", "model", "lab", "dashboards", "tuning")
_REQUIREMENTS = (
    "filelock",
    "mlflow",
    "numpy",
    "pillow",
    "pydantic",
    "pyyaml",
    "rich",
    "safetensors",
    "scipy",
    "tqdm",
    "torch",
)

_ENTRY = """\
from mlflow.models import set_model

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


def save_model(model: Predictor, weights: bytes, scratch: Path, with_encoder: bool = True) -> Path:
    files = {"weights": scratch / "best.safetensors", "config": scratch / "config.yaml"}
    files["weights"].write_bytes(weights)
    files["config"].write_text(dump(model.config), encoding="utf-8")
    for name, source in model.config.code.items():  # to be read. The weights hold what is run.
        files["code"] = scratch / "own" / "code"
        write_atomically(files["code"] / name, source.encode())
    if with_encoder and "encoder_digest" in model.info:  # the model then needs no network
        files["encoder"] = scratch / "encoder"
        files["encoder"].mkdir()
        with as_user_error():
            for path in (encoder := EncoderFiles(EncoderFiles.name_in(model.info))).paths():
                copy = files["encoder"] / path.relative_to(encoder.folder)
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(path, copy)
    code, rename = _bundle(model.config, scratch)
    (entry := scratch / "model.py").write_text(_ENTRY)

    columns, example = model.task.columns, model.task.example()
    matrix = Array(Array(DataType.double))
    types: dict[str, Any] = {"matrix": matrix, "any": AnyType()}
    inputs = [ColSpec(types.get(kind, kind), name) for name, kind in columns.items()]
    row = example if len(columns) > 1 else (example,)
    libraries = (*_REQUIREMENTS, *model.task.requirements)
    answer = {key: value for key, value in model.predict([example])[0].items() if key != "top"}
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
    (scratch / "model" / entry.name).write_text(rename(_ENTRY))  # which MLflow has run by now
    return scratch / "model"


def _bundle(config: Config, scratch: Path) -> tuple[list[str], Callable[[str], str]]:
    """The code that a model needs, and what renames our packages in it.

    The copies are named for their content, so models of several releases load side by side, and
    beside the lab. A user's code imports the packages by their own names, so there they keep them.
    """
    own = bool(references(config))
    specs = (util.find_spec(f"geolip_{name}") for name in _PACKAGES[: None if own else 3])
    roots = [Path(str(spec.origin)).parent for spec in specs if spec]
    paths = list(map(str, roots))
    if not own:
        found = ((root.parent, file) for root in roots for file in sorted(root.rglob("*.py")))
        sources = {file.relative_to(top): file.read_text("utf-8") for top, file in found}
        mark = sha256("".join(sources.values()).encode()).hexdigest()[:8]
        rename = partial(re.sub, rf"\bgeolip_({'|'.join(_PACKAGES)})\b", rf"\g<0>_{mark}")
        for name, text in sources.items():
            (path := scratch / "code" / rename(str(name))).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(rename(text), encoding="utf-8")
        return [str(path) for path in (scratch / "code").iterdir()], rename
    if "__main__" in modules_of(config):
        raise UserError(
            "No other process could load this model's class, so it cannot be registered. Move "
            "that to a module, and train it from there."
        )
    module, is_own, _ = config.task.partition(":")
    if is_own and not reachable(module, config.code.get):  # an installed task, which PyPI may lack
        top = sys.modules[module.partition(".")[0]]
        paths += getattr(top, "__path__", [str(top.__file__)])
    return list(dict.fromkeys(paths)), str


@contextmanager
def _quietly_and_alone() -> Iterator[None]:
    """MLflow would narrate the save, and copy in the lock file of any uv project it runs within."""
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with (
            environment({"MLFLOW_UV_AUTO_DETECT": "false"}),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logger.setLevel(level)
