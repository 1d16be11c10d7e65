"""What the user asked autotune for, as a config and as the name under which it resumes."""

import json
import re
from hashlib import sha256
from pathlib import Path

from geolip_experiments.config import Config, flatten, load_config
from geolip_experiments.config.files import Overrides, overridden
from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.home import Home
from geolip_experiments.preparation import Setup
from geolip_experiments.tasks import load_data
from geolip_experiments.tracking import tags
from geolip_tuning.autotune.budget import Budget
from geolip_tuning.autotune.recognition import PRESETS, recognise
from geolip_tuning.autotune.sizes import CARD, SIZES, sized

CONFIRMATION = {"sweep.confirm_top": 2, "sweep.control": True}
CHOSEN = {
    *CARD,
    *sized(*SIZES[0], {"shape": [1, 1, 1]}),
    *("task", "data.source", "model.architecture", "train.init_from"),
    *("train.lr", "train.epochs", "train.batch_size"),
    *(f"sweep.{key}" for key in ("space", "start", "ablate", "trials", "time", "second_objective")),
}
INCIDENTAL = ("name", "tags", "data.source", "train.device", "train.execution")
GENERIC = ("train", "data", "dataset")


def base_config(source: str, task: str | None, overrides: Overrides) -> Config:
    """The task's preset on this data, before autotune has chosen anything."""
    if task is not None and task not in PRESETS:
        raise UserError(
            f"--task is one of {', '.join(PRESETS)}, not {task!r}.{did_you_mean(task, PRESETS)}"
        )
    keys = overridden(overrides)
    if taken := [key for key in keys if key in CHOSEN or key.startswith("sweep.space.")]:
        raise UserError(
            f"Autotune chooses {taken[0]}. To set it, edit the file that --dry-run prints, "
            "and give that to `geolip sweep`."
        )
    preset = PRESETS[task or recognise(source)]
    config = load_config(preset, {"name": None, "data.source": source} | CONFIRMATION)
    config = load_config(config, overrides)
    if config.task == "images" and "data.image_size" not in keys and _are_small(config):
        return load_config(config, {"data.image_size": None})
    return config


def data_name(config: Config) -> str:
    """The data's own name, in the characters that a registered model's may have."""
    path = Path(config.data.source)
    name = path.name if path.is_dir() else path.stem
    name = f"{path.parent.name}-{name}" if name.lower() in GENERIC else name
    return re.sub(r"\W+", "-", name).strip("-")[:80] or "model"


def digest(setup: Setup, budget: Budget) -> str:
    """The same for the same data, settings and budget, wherever the data now lies."""
    settings = {k: v for k, v in flatten(setup.config).items() if not k.startswith(INCIDENTAL)}
    facts = [settings, setup.tags[tags.DATA], setup.config.sweep.max_parameters, budget.seconds]
    return sha256(json.dumps(facts).encode()).hexdigest()[:6]


def _are_small(config: Config) -> bool:
    """Whether the preset's size would enlarge the images."""
    few = config.data.model_copy(update={"image_size": None, "limit": 32, "stream": False})
    shape = load_data(config.model_copy(update={"data": few}), Home().datasets).info["shape"]
    return max(shape[1:]) <= config.data.image_size
