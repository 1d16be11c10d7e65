"""Which task a source holds, by what each built-in task makes of its files."""

from pathlib import Path

from geolip_data import BUILT_IN
from geolip_data.core import existing, is_on_hub, list_files
from geolip_experiments.config import BUILT_IN_TASKS, TASK_FORMS
from geolip_experiments.errors import UserError, did_you_mean
from geolip_experiments.tasks import as_user_error, built_in_task, locate

MAJORITY = 10  # times the evidence for any other task


def recognise(source: str) -> str:
    tasks = {name: built_in_task(name) for name in BUILT_IN_TASKS}
    with as_user_error():
        files = [] if source in BUILT_IN else _files(locate(source))
        evidence = {name: task.recognise_files(source, files) for name, task in tasks.items()}
    most = max(evidence.values())
    likely = [name for name in tasks if MAJORITY * evidence[name] > most]
    if not likely:
        raise UserError(f"No task knows the files of {source}. Give --task: {TASK_FORMS}.")
    if len(likely) > 1:
        choices = (f"  --task {name}: {tasks[name].__doc__}" for name in likely)
        raise UserError("\n".join([f"Say what {source} is for.", *choices]))
    return likely[0]


def _files(source: str) -> list[Path]:
    path = existing(source) if is_on_hub(source) else Path(source).expanduser()
    if not source or not path.exists():
        raise UserError(
            f"{source!r} is no file or folder, and none of {', '.join(BUILT_IN)}."
            f"{did_you_mean(source, BUILT_IN)}"
        )
    return [path / name for name in list_files(path)] if path.is_dir() else [path]
