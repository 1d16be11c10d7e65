"""The `geometry/…` metrics of a training run, on fixed batches."""

import torch
from torch import nn

from geolip_data import Split
from geolip_experiments.tasks import Task
from geolip_model import cloud_similarity, gradient_norms, movement, snapshot
from geolip_model.analysis import observe, summarise_all, undisturbed, watch

MAX_ROWS = 64


class Prober:
    """Measures a network's geometry after each epoch."""

    def __init__(self, task: Task, network: nn.Module, train: Split, val: Split) -> None:
        """Make it while the network has its initial weights, from which drift is measured."""
        self.task, self.network = task, network
        rows = min(MAX_ROWS, 2 * task.config.train.batch_size)
        self.train_batch, self.val_batch = train.sample(rows), val.sample(rows)
        self._initial = self.marked = snapshot(network)

    def mark(self) -> None:
        """Measure the next movement from the weights as they are now."""
        self.marked = snapshot(self.network)

    def measure(self) -> dict[str, float]:
        return {f"geometry/{key}": value for key, value in (self._ours() | self._users()).items()}

    def _users(self) -> dict[str, float]:
        if not self.task.config.train.probes:
            return {}
        with undisturbed(self.network), torch.no_grad(), watch(self.network) as layers:
            self.task.loss(self.network, self.val_batch)
            found = {each.depth: self.task.plugins.probes(each) for each in layers}
        return {f"{name}.{depth}": v for depth, own in found.items() for name, v in own.items()}

    def _ours(self) -> dict[str, float]:
        network = self.network
        if not (val := observe(network, self.val_batch)):
            return {}
        metrics = summarise_all(network, val)
        for depth, rows in observe(network, self.train_batch).items():
            similarity = cloud_similarity(rows["embedding"], val[depth]["embedding"])
            metrics[f"train_val_similarity.{depth}"] = similarity

        now = snapshot(network)
        metrics |= movement(self.marked, now)
        for key, angle in movement(self._initial, now).items():
            if key.startswith("anchor"):
                metrics[key.replace("movement", "drift")] = angle

        # No more rows than a training step holds, since the backward pass needs as much memory.
        batch = {key: t[: self.task.config.train.batch_size] for key, t in self.val_batch.items()}
        with undisturbed(network), torch.enable_grad():
            metrics |= gradient_norms(network, self.task.loss(network, batch)["loss"])
        return metrics
