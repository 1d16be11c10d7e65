"""A user's task that reads its data with one of the lab's loaders."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import nn

import geolip_lab as lab
from geolip_data import load_images, read_images
from geolip_model import build_transformer


class Network(nn.Module):
    def __init__(self, config, info):
        super().__init__()
        self.embed = nn.Linear(info["shape"][2], config.model.d_model)
        self.backbone = build_transformer(config.model)
        self.head = nn.Linear(config.model.d_model, len(info["classes"]))

    def forward(self, batch):
        return self.head(self.backbone(self.embed(batch["image"][:, 0] / 255)).mean(1))


class Lines(lab.Task):
    metrics: ClassVar = {"loss": False}
    columns: ClassVar = {"image": "binary"}

    @staticmethod
    def load(config, cache, like):
        return load_images(config.data.source, cache=cache, limit=config.data.limit, like=like)

    def network(self):
        return Network(self.config, self.info)

    def loss(self, network, batch):
        return {"loss": F.cross_entropy(network(batch), batch["label"])}

    def score(self, network, batches):
        losses = [self.loss(network, batch)["loss"] for batch in batches]
        return {"loss": torch.stack(losses).mean().item()}

    def predict(self, network, inputs):
        return self.as_labels(network({"image": read_images(inputs, self.info["shape"])}))

    def example(self):
        return [[0.0] * 8] * 8
