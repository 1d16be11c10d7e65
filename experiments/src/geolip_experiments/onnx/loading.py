"""An ONNX export, for the lab's own commands. They run the lab's code, and never the folder's."""

from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from torch import nn

from geolip_data.portable import OnnxModel
from geolip_experiments.config import build
from geolip_experiments.errors import UserError
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import Supervised, as_user_error


def require_onnx(*libraries: str) -> None:
    if not all(map(find_spec, libraries)):
        raise UserError("ONNX needs more libraries. In a checkout, run: pip install '.[onnx]'")


class OnnxPredictor(Predictor):
    runtime: OnnxModel

    @classmethod
    def at(cls, folder: Path) -> Self:
        require_onnx("onnxruntime")
        try:
            with as_user_error():
                about = (runtime := OnnxModel(folder)).about
            model = cls(build(about["config"]), about["info"], {}, about["scores"], "")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{folder} is not a whole ONNX export: {error}") from None
        model.runtime = runtime
        return model

    @property
    def is_network(self) -> bool:
        return False

    def check_is_network(self, purpose: str) -> None:
        raise UserError(f"An ONNX export only predicts, and cannot {purpose}. Name its run.")

    def build(self) -> object:
        return self.runtime

    @cached_property
    def network(self) -> nn.Module:
        raise UserError("An ONNX export only predicts. For anything else, name its run.")

    def _predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        assert isinstance(self.task, Supervised)
        self.runtime.info = self.task.target.info
        return self.runtime.predict(inputs, self.config.predict.top_k, self.task.notation)
