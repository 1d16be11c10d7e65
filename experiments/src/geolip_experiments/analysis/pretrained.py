"""The card's profile of pretrained models, each figure beside that of random weights."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from geolip_data import read_images
from geolip_data.encoders import FrozenEncoder
from geolip_data.images import images_in
from geolip_data.predicting import InputFile
from geolip_data.protein import FASTA_SUFFIXES, read_fasta
from geolip_data.reading import Reading
from geolip_experiments.analysis.alignment import agreement, alignment
from geolip_experiments.device import device_or_best
from geolip_experiments.errors import UserError
from geolip_experiments.predictor import Predictor
from geolip_experiments.tasks import as_user_error, network_of
from geolip_model.analysis import effective_rank, representations, watch
from geolip_model.geometry import draw_pentachora, unit, volume_cv

HUB = "hf:"
EXAMPLES, FEWEST = 256, 8
POSITIONS = 16  # of each example, whose states are profiled
TOKENS, SIDE, RESIDUES = 64, 112, 40  # the size of an example
PENTACHORA = 2000


@dataclass(frozen=True)
class Layers:
    """What a network's layers make of the examples."""

    means: list[Tensor]
    """Each layer's mean state for each example."""
    states: list[Tensor]
    """Each layer's states at some positions."""
    forms: list[Tensor]
    """Each layer's WqᵀWk, where its attention is of a known kind."""

    def profile(self, depth: int) -> dict[str, float | None]:
        points, generator = unit(self.states[depth]), torch.Generator().manual_seed(0)
        figures: dict[str, float | None] = {
            "dimension": float(effective_rank(points)),
            "cv": float(volume_cv(draw_pentachora(points, PENTACHORA, generator))),
            "qk_positive": None,
            "qk_rank": None,
        }
        if len(self.forms) == len(self.states):
            form = self.forms[depth]
            figures["qk_positive"] = float(
                (torch.linalg.eigvalsh(form + form.T) > 0).float().mean()
            )
            figures["qk_rank"] = float(effective_rank(form))
        return figures


def profile_models(models: Sequence[str | Predictor], data: str | Path) -> dict[str, Any]:
    """Each one's `profiles` and, for two, the alignment of every pair of their `layers`."""
    with as_user_error():
        inputs = _examples(Path(data).expanduser())
        pairs = [_pretrained(m, inputs) if isinstance(m, str) else _ours(m, inputs) for m in models]
    profiles = [
        {"model": "AB"[side], "layer": depth}
        | trained.profile(depth)
        | {f"random_{key}": value for key, value in random.profile(depth).items()}
        for side, (trained, random) in enumerate(pairs)
        for depth in range(len(trained.means))
    ]
    layers = []
    if len(pairs) == 2:
        a, a_random, b, b_random = ([*map(_in_span, each.means)] for pair in pairs for each in pair)
        layers = [
            {"layer_a": i, "layer_b": j, **agreement(x, y)}
            | {"random": agreement(a_random[i], b_random[j])["explained"]}
            for i, x in enumerate(a)
            for j, y in enumerate(b)
        ]
    return {"profiles": profiles, **alignment(layers, len(inputs))}


def _in_span(rows: Tensor) -> Tensor:
    """In their first principal components, few enough that half of the rows can fix a rotation."""
    u, values, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    return (u * values)[:, : max(2, len(rows) // 8)]


def _examples(path: Path) -> list[Any]:
    """Evenly spaced images of a folder, stretches of a FASTA's proteins, or texts."""
    found: Sequence[Any]
    if path.is_dir():
        found = images_in(path)
    elif path.suffix.lower() in FASTA_SUFFIXES:
        proteins = read_fasta(path).values()
        found = [p[i : i + RESIDUES] for p in proteins for i in range(0, len(p), RESIDUES // 2)]
    else:
        found = [
            t for chunk in InputFile(path, Reading()) for t in chunk.inputs if isinstance(t, str)
        ]
    if len(found) < FEWEST:
        raise UserError(f"{path} gives {len(found)} examples, and a profile needs {FEWEST}.")
    count = min(EXAMPLES, len(found))
    return [found[i * len(found) // count] for i in range(count)]


def _pretrained(name: str, inputs: list[Any]) -> tuple[Layers, Layers]:
    encoder = FrozenEncoder(name.removeprefix(HUB), str(device_or_best("auto")))
    if isinstance(inputs[0], Path):
        batches = read_images(inputs, (3, SIDE, SIDE)).split(1)
    else:
        first = encoder.windows._replace(cuts=True)
        batches = tuple(torch.tensor(first.of(ids, TOKENS)) for ids in encoder.ids(inputs))

    def layers(model: nn.Module) -> Layers:
        outputs = (encoder.run(model, batch, output_hidden_states=True) for batch in batches)
        return _gathered((output.hidden_states[1:] for output in outputs), list(_forms(model)))

    return layers(encoder.model), layers(encoder.untrained())


def _ours(model: Predictor, inputs: list[Any]) -> tuple[Layers, Layers]:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        untrained = network_of(model.task).to(model.device).eval()

    @torch.no_grad()
    def outputs(network: nn.Module) -> Iterator[list[Tensor]]:
        for raw in inputs:
            with watch(network) as seen:
                model.task.embeddings(network, [raw])
            yield representations(seen)

    return _gathered(outputs(model.network), []), _gathered(outputs(untrained), [])


def _gathered(examples: Iterator[Sequence[Tensor]], forms: list[Tensor]) -> Layers:
    """Each example gives its layers' outputs, (1, L, D) or (1, D, H, W)."""
    means, states = [], []
    for outputs in examples:
        rows = [(o[0].flatten(1).T if o.ndim == 4 else o[0]).float().cpu() for o in outputs]
        means.append([each.mean(0) for each in rows])
        states.append([each[:: -(-len(each) // POSITIONS)].clone() for each in rows])
    return Layers(
        [torch.stack(layer) for layer in zip(*means, strict=True)],
        [torch.cat(layer) for layer in zip(*states, strict=True)],
        forms,
    )


def _forms(model: nn.Module) -> Iterator[Tensor]:
    weights = {name: weight.detach().cpu() for name, weight in model.named_parameters()}
    for name, weight in weights.items():
        if name.endswith("c_attn.weight"):  # GPT-2 keeps all three in one, transposed
            query, key, _ = weight.chunk(3, 1)
            yield query @ key.T
        elif match := re.fullmatch(r"(.*)\.(query|q|q_proj|q_lin)\.weight", name):
            partner = "key" if match[2] == "query" else f"k{match[2][1:]}"
            key = weights.get(f"{match[1]}.{partner}.weight", weight[:0])
            if key.shape == weight.shape:
                yield weight.T @ key
