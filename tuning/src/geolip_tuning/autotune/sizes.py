"""The sizes of model that autotune chooses among."""

from geolip_experiments.config import Settings
from geolip_experiments.tasks import Task
from geolip_model.config import ModelConfig

# Width and depth, each at least twice the cost of the last. The largest is the card's default.
SIZES = ((32, 1), (32, 2), (64, 2), (128, 2), (256, 4), (512, 4))

GEOMETRY = ("model.n_anchors", "model.manifold_dim", "model.n_comp", "model.d_comp")
CARD: Settings = {key: getattr(ModelConfig, key.removeprefix("model.")) for key in GEOMETRY}


def sized(width: int, depth: int, task: Task) -> Settings:
    """A model of this size, with the task's own parts."""
    return {
        "model.d_model": width,
        "model.n_layers": depth,
        "model.n_heads": min(8, max(2, width // 16)),
        "model.context_dim": max(16, width // 4),
        "model.quat_dim": max(8, width // 8),
        **task.autotune_size(width),
    }
