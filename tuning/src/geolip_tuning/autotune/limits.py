"""The size and latency of candidates, alone and together."""

import statistics
import timeit
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from geolip_data.encoders import EncoderFiles
from geolip_experiments.predictor import Predictor
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import Supervised, text_columns

Cost = tuple[float, float]  # the part that an ensemble pays once, and a member's own


class Limits:
    """An ensemble reads its inputs once, with any encoder, and then runs each member."""

    def __init__(self, setup: Setup, models: Sequence[Predictor]) -> None:
        self.setup, self.models, config = setup, models, setup.config
        self._sizes, self._latencies = cache(self._size), cache(self._latency)
        limits = (
            ("sweep.max_parameters", config.sweep.max_parameters, self.parameters),
            ("autotune.max_size_mb", config.autotune.max_size_mb, self.megabytes),
            ("autotune.max_latency_ms", config.autotune.max_latency_ms, self.milliseconds),
        )
        self._set = [(key, limit, cost) for key, limit, cost in limits if limit]

    def allow(self, numbers: Collection[int]) -> bool:
        return all(cost(numbers) <= limit for _, limit, cost in self._set)

    def parameters(self, numbers: Collection[int]) -> float:
        return sum(self.models[number].parameters for number in numbers)

    def megabytes(self, numbers: Collection[int]) -> float:
        return _total(list(map(self._sizes, numbers))) / 1e6

    def milliseconds(self, numbers: Collection[int]) -> float:
        return 1000 * _total(list(map(self._latencies, numbers)))

    def refusal(self) -> str:
        alone = [[number] for number in range(len(self.models))]
        return "No predictor is within the limits." + "".join(
            f" {key} is {limit:g}, and the least is {min(map(cost, alone)):.2g}."
            for key, limit, cost in self._set
        )

    def _size(self, number: int) -> Cost:
        info = (model := self.models[number]).info
        paths = EncoderFiles(EncoderFiles.name_in(info)).paths() if "encoder" in info else ()
        own = sum(tensor.nbytes for name, tensor in model.weights.items() if name != "neighbours")
        return len(replace(model, held_out=None).to_bytes()) - own + sum(
            path.stat().st_size for path in paths
        ), own

    @torch.no_grad()
    def _latency(self, number: int) -> Cost:
        model, given = self.models[number], list[Any]()
        row = self._row(model)
        with model.network.register_forward_pre_hook(lambda _, batch: given.append(batch)):
            model.predict([row])
        whole = _seconds(lambda: model.predict([row]))
        own = _seconds(lambda: model.network(*given[0])) if given else whole
        return max(0, whole - own), own

    def _row(self, model: Predictor) -> Any:
        """The task's example, with texts of the usual length."""
        row, task = model.task.example(), model.task
        if not isinstance(task, Supervised):
            return row
        cells = list(row) if len(task.columns) > 1 else [row]
        for place, column in enumerate(task.info["columns"]):
            if column["name"] in text_columns(task.info):
                texts = sorted(self.setup.data.cells["train"][column["name"]][:1000], key=len)
                cells[place] = texts[len(texts) // 2] or cells[place]
        return tuple(cells) if len(cells) > 1 else cells[0]


def _total(costs: list[Cost]) -> float:
    return max(shared for shared, _ in costs) + sum(own for _, own in costs)


def _seconds(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=5))
