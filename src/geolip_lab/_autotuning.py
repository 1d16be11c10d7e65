"""From data to a registered champion."""

from typing import TYPE_CHECKING, Any, Literal, overload

from geolip_experiments.config import Overrides
from geolip_experiments.console import say, transcript
from geolip_experiments.errors import TrainingError
from geolip_lab._models import promote
from geolip_lab._notebook import shown
from geolip_lab._training import presented, searched
from geolip_lab.types import AutotunePreview, AutotuneResult, ModelVersion

if TYPE_CHECKING:
    from geolip_experiments.tracking.store import Store
    from geolip_tuning.results.champion import Choice


@overload
def autotune(
    data: Any, overrides: Overrides = (), *, dry_run: Literal[False] = False, **options: Any
) -> AutotuneResult: ...
@overload
def autotune(
    data: Any, overrides: Overrides = (), *, dry_run: bool, **options: Any
) -> AutotuneResult | AutotunePreview: ...
def autotune(  # type: ignore[misc]
    data: Any,
    overrides: Overrides = (),
    *,
    budget: str = "30m",
    task: str | type | None = None,
    name: str | None = None,
    model: str | None = None,
    address: str | None = None,
    dry_run: bool = False,
) -> AutotuneResult | AutotunePreview:
    """Find the best predictor for `data` within `budget`, and register it as `model@champion`.

    The best single network becomes `model@geometric`. `model` is by default the data's name, and
    `data` is as for `train`. `task` is a built-in name, `MODULE:CLASS` or the class itself; the
    default is the task that fits the data. The same call resumes. `dry_run` returns the plan, and
    trains nothing.
    """
    from geolip_tuning.autotune.budget import Budget

    clock = Budget(budget)  # before the slow imports, which count
    transcript.clear()

    from geolip_dashboards.report import copy_attached
    from geolip_experiments.tasks import store_data
    from geolip_experiments.tracking import tags
    from geolip_experiments.tracking.registry import check_names
    from geolip_experiments.tracking.store import open_store
    from geolip_tuning.autotune.champion import choose_champion
    from geolip_tuning.autotune.request import Request, data_name
    from geolip_tuning.results.sweep_results import SweepResults

    check_names(model or "model", "champion")
    request = Request.load(store_data(data), task, overrides, clock, name, resume=not dry_run)
    name, model = name or request.setup.config.name, model or data_name(request.setup.config)
    if dry_run:
        return shown(request.preview(address, name))
    with open_store(create=True) as store:
        with request.planned(address, name) as (setup, cluster):
            sweep = searched(store, setup, address)
            if sweep.run.data.tags[tags.STATE] == "INTERRUPTED":
                stopped = "The search was stopped, so no model is registered yet."
                raise TrainingError(stopped, presented(store, sweep))
            # A resumed call has a fresh clock, and gets only what the search was planned to leave.
            seconds = min(clock.left(), clock.seconds - (setup.config.sweep.seconds or 0))
            is_free = "data.threshold" not in request.given
            choice = choose_champion(
                store, sweep, setup, request.candidates, cluster, seconds, is_free
            )
        sweep = SweepResults.read(store, store.find(sweep.run.info.run_id))
        summary = presented(store, sweep, offers=False)
        champion = _register(choice.champion, model, "champion")
        geometric = choice.geometric and _register(choice.geometric, model, "geometric")
        predictors = _predictors(store, choice)
        rest = {
            "geometric": geometric,
            "verdict": choice.verdict(),
            "optimism": choice.optimism,
            "geometry_added": choice.geometry_added,
            "predictors": predictors,
            "baselines": [p for p in predictors if p["predictor"] not in ("network", "ensemble")],
            "sweep": summary,
            "report": str(copy_attached(store, summary["run_id"])),
        }
        links = store.links(*(store.find(each["run_id"]) for each in predictors))
        return shown({**champion, **rest}, summary.links | links)


def _register(run_id: str, model: str, alias: str) -> ModelVersion:
    from geolip_experiments.tracking.registry import AliasHeld

    try:
        return promote(run_id, model, alias=alias)
    except AliasHeld as error:
        other = "challenger" if alias == "champion" else f"{alias}-challenger"
        say(f"{error.problem} So it takes the alias {other}.", "yellow")
        return promote(run_id, model, alias=other, force=True)


def _predictors(store: "Store", choice: "Choice") -> list[dict[str, Any]]:
    found = []
    for each in choice.predictors:
        logged = store.find(each["run_id"]).data.metrics.items()
        metrics = {
            k.replace("best/", "val/"): v for k, v in logged if k.startswith(("best/", "test/"))
        }
        metrics.pop("val/epoch", None)
        found.append({k: v for k, v in each.items() if k != "value"} | {"metrics": metrics})
    return found
