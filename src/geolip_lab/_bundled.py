"""A registered model bundles the lab's code, and MLflow puts that copy first on `sys.path`.

One process cannot mix two releases' modules. Importing this module sets the copies of models that
are already loaded aside. The code here, which reads every earlier release's models, takes over.
"""

import gc
import sys
from pathlib import Path


def _is_another_bundle(folder: Path) -> bool:
    is_bundle = (folder.parent / "MLmodel").exists() and (folder / "geolip_data").exists()
    return is_bundle and folder not in Path(__file__).parents


def _set_aside(folders: tuple[str, ...]) -> None:
    def is_inside(module: object) -> bool:
        return str(getattr(module, "__dict__", {}).get("__file__")).startswith(folders)

    packaging = sys.modules.get("geolip_experiments.tracking.packaging")
    if packaging and is_inside(packaging):
        for each in gc.get_objects():
            if type(each) is packaging.RegisteredModel and hasattr(each, "model"):
                _ = each.model.network  # it imports its task now, while its own code is at hand
    for name in [name for name, module in sys.modules.items() if is_inside(module)]:
        del sys.modules[name]
    sys.path.sort(key=folders.__contains__)


if _bundles := tuple(str(entry) for entry in sys.path if _is_another_bundle(Path(entry))):
    _set_aside(_bundles)
