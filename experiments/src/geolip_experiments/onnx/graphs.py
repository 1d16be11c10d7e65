"""A model's network and its encoder, traced into ONNX graphs."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim

from geolip_data import Batch
from geolip_data.encoders import FrozenEncoder
from geolip_experiments.errors import UserError
from geolip_experiments.onnx.trees import tree_attributes
from geolip_experiments.tasks._supervised.baselines.boosting import Trees, as_outputs, fields_of
from geolip_experiments.tasks._supervised.baselines.ngrams import NGramLinear
from geolip_model import CayleyOrthogonal

OPSET = 20
RAGGED = ("tokens", "states", "features", "terms", "weights")  # inputs whose rows differ in length
MOST_BYTES = 2**31 - 2**24  # in one file


class Network(nn.Module):
    """From arrays to calibrated outputs and novelty, with a stand-in for each part that ONNX
    cannot trace."""

    def __init__(self, network: Any, scale: float) -> None:
        super().__init__()
        self.network, self.scale = copy.deepcopy(network).cpu().requires_grad_(False), scale
        self.trees: list[Trees] = []
        self.ngrams: dict[str, NGramLinear] = {}
        for path, part in list(self.network.named_modules()):
            if isinstance(part, Trees):
                self.network.set_submodule(path, _Trees(part, len(self.trees)))
                self.trees.append(part)
            elif isinstance(part, NGramLinear):
                self.ngrams[number := str(len(self.ngrams))] = part
                self.network.set_submodule(path, _Terms(part, number))
            elif type(part) is CayleyOrthogonal:  # ONNX has no matrix inverse
                rotation = nn.Linear(part.dim, part.dim, bias=False)
                rotation.weight.data = part.matrix()
                self.network.set_submodule(path, rotation)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        outputs = self.network(batch) * self.scale
        return outputs, self.network.novelty(batch, outputs)

    def write(self, batch: Batch, path: Path) -> list[str]:
        """Returns the names of the arrays that the graph reads."""
        free = {k: [0, 1] if k.startswith(RAGGED) else [0] for k in batch}
        model = _traced("its network", self, batch, free, ["outputs", "novelty"])
        for node in (node for node in model.graph.node if node.op_type == "TreeEnsemble"):
            node.attribute.extend(tree_attributes(self.trees[node.attribute.pop().i].boosters))
        used = {name for node in model.graph.node for name in node.input}
        for each in [each for each in model.graph.input if each.name not in used]:
            model.graph.input.remove(each)
        onnx.save(model, path)
        return [each.name for each in model.graph.input]


def write_encoder(
    encoder: FrozenEncoder, sample: Tensor, layers: int | None, below: int, path: Path
) -> None:
    """For the ids or the images that `sample` has. Layers whose output is not read are left out."""
    is_text = sample.dtype != torch.uint8
    free, names = (
        {"input": [0, 1] if is_text else [0]},
        ["token_states", "first_state", "row_embedding"],
    )
    module = _Encoder(encoder, is_text, layers, below)
    onnx.save(_traced(f"the encoder {encoder.name}", module, {"input": sample}, free, names), path)


class _Encoder(nn.Module):
    def __init__(
        self, encoder: FrozenEncoder, is_text: bool, layers: int | None, below: int
    ) -> None:
        super().__init__()
        self.encoder, self.options = encoder, (layers, below)
        self.model = (encoder.sentences if is_text else None) or encoder.model

    def forward(self, batch: Batch) -> tuple[Tensor, ...]:
        return self.encoder.encode(batch["input"], *self.options)


class _Trees(nn.Module):
    """A node that gets its trees after tracing."""

    def __init__(self, trees: Trees, number: int) -> None:
        super().__init__()
        self.target, self.number = trees.target, number
        self.width = sum(each.num_model_per_iteration() for each in trees.boosters)

    def forward(self, batch: Batch) -> Tensor:
        rows = fields_of(batch).double()
        margins = torch.onnx.ops.symbolic(
            "ai.onnx.ml::TreeEnsemble",
            [rows],
            {"number": self.number},
            dtype=torch.float64,
            shape=(rows.shape[0], self.width),
            version=5,
        )
        return as_outputs(self.target, margins.float())


class _Terms(nn.Module):
    """Its TF-IDF is worked out before the graph."""

    def __init__(self, linear: NGramLinear, number: str) -> None:
        super().__init__()
        self.linear, self.keys = linear, (f"terms.{number}", f"weights.{number}")

    def forward(self, batch: Batch) -> Tensor:
        return self.linear.of_terms(batch[self.keys[0]], batch[self.keys[1]], batch)


def _traced(
    what: str,
    module: nn.Module,
    batch: Batch,
    free: Mapping[str, list[int]],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """`free` has each input's axes that may have any size."""
    if sum(each.nbytes for each in module.state_dict().values()) > MOST_BYTES:
        raise UserError(f"ONNX cannot hold {what}, whose weights take over 2 GiB.")
    shapes = {key: dict.fromkeys(axes, Dim.DYNAMIC) for key, axes in free.items()}
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                kwargs={"batch": batch},
                input_names=list(batch),
                output_names=outputs,
                dynamic_shapes={"batch": shapes},
                opset_version=OPSET,
                dynamo=True,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"ONNX cannot express {what}: {reason[:400]}") from error
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # which hold the paths of source files
    return program.model_proto


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(before)
