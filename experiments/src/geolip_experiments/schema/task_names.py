"""The built-in tasks, known without importing them: each public module of `tasks` is one."""

import pkgutil
from pathlib import Path

_MODULES = pkgutil.iter_modules([str(Path(__file__).parents[1] / "tasks")])

BUILT_IN_TASKS = sorted(module.name for module in _MODULES if not module.name.startswith("_"))
DEFAULT_TASK = "images"
TASK_FORMS = f"{', '.join(BUILT_IN_TASKS)} or MODULE:CLASS"
