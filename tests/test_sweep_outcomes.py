"""Sweeps whose trials fail, and sweeps that are changed, confirmed or deleted."""

import re
import statistics

import pytest
from benchmarks.soak import audit

import geolip_lab as lab

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]

TINY = {"data.limit": 64}
ALONE = TINY | {"sweep.parallel": 1}  # which spares the start of a second worker


@pytest.fixture(scope="module")
def ray_cpus():
    return 2


def states(sweep):
    return [trial["state"] for trial in sweep["trials"]]


def test_a_sweep_extends_with_new_configs_and_refuses_a_changed_space(store):
    first = lab.sweep("smoke", ALONE, trials=4)
    assert lab.sweep("smoke", ALONE, trials=4) == first
    second = lab.sweep("smoke", ALONE | {"sweep.pruner": "hyperband"}, trials=8)
    assert (second["run_id"], second["trials"][:4]) == (first["run_id"], first["trials"])
    assert len({trial["params"]["train.lr"] for trial in second["trials"]}) == 8

    changes = {"sweep.space.model.n_comp": [1, 2], "train.epochs": 3}
    with pytest.raises(lab.UserError) as refusal:
        lab.sweep("smoke", ALONE | changes, trials=9)
    assert "sweep.space.model.n_comp was 1 to 8, and is now 1, 2" in str(refusal.value)
    assert "train.epochs was 2, and is now 3" in str(refusal.value)
    with pytest.raises(lab.UserError, match="second_objective was"):
        lab.sweep("smoke", ALONE | {"sweep.second_objective": "seconds"})


def test_deleted_runs_are_left_out_and_a_deleted_sweep_says_what_to_do(store):
    sweep = lab.sweep("smoke", ALONE, trials=2)
    store.client.delete_run(sweep["best"]["run_id"])
    (left,) = lab.runs("smoke")["run_id"]
    assert lab.promote("smoke", "m")["run_id"] == left != sweep["best"]["run_id"]
    store.client.delete_run(left)
    with pytest.raises(lab.UserError, match=r"restore.*afresh"):
        lab.promote("smoke", "m")

    calls = (lambda: lab.runs("smoke"), lambda: lab.promote("smoke", "m"))
    calls += (lambda: lab.sweep("smoke", ALONE),)
    experiment = store.find("smoke").info.experiment_id
    for delete, remedy in (
        (lambda: store.client.delete_run(sweep["run_id"]), "runs restore"),
        (lambda: store.client.delete_experiment(experiment), "experiments restore"),
    ):
        delete()
        assert lab.runs().is_empty()
        for call in calls:
            with pytest.raises(lab.UserError, match=f"{remedy}.*afresh"):
                call()


def test_each_kind_of_failure_costs_one_trial(store, monkeypatch, tmp_path):
    from geolip_tuning.ray_backend import engine, worker

    class Faulty(worker.Worker):
        def _advance(self, trainer, update):
            import os
            import time

            super()._advance(trainer, update)
            seed, once = self._trainer.config.seed, tmp_path / "died"
            if seed == 1:
                raise KeyError("planted")
            if seed == 2:
                os._exit(1)
            if seed == 3 and not once.exists() and len(self._trainer.history) == 2:
                once.touch()
                time.sleep(600)
            if seed == 4 and not (faulted := tmp_path / "faulted").exists():
                faulted.write_text(str(os.getpid()))
                raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED")

    monkeypatch.setattr(engine, "Worker", Faulty)
    monkeypatch.setattr("geolip_tuning.scheduling.driver.MAX_LOSSES", 2)
    monkeypatch.setattr("geolip_tuning.scheduling.driver.MIN_SILENCE", 5)
    starts = [{"train.lr": 1e30}, {"model.quat_dim": 10**13}, *({"seed": n} for n in range(1, 5))]
    sweep = lab.sweep("smoke", TINY | {"sweep.start": starts}, trials=6)

    assert states(sweep) == ["FAIL"] * 4 + ["COMPLETE"] * 2
    assert 0 < sweep["best"]["value"] < 1
    reasons = ["Diverged", "Out of memory", "KeyError: 'planted'", "Worker died"]
    for trial, reason in zip(sweep["trials"], reasons, strict=False):
        run = store.find(trial["run_id"])
        assert run.info.status == "FAILED" and run.data.tags["geolip.reason"].startswith(reason)
    assert "Worker exit type" in sweep["trials"][3]["reason"]  # Ray's account of the death
    worker_after_fault = store.find(sweep["trials"][5]["run_id"]).data.tags["worker.pid"]
    assert worker_after_fault != (tmp_path / "faulted").read_text()


def test_workers_that_cannot_start_end_the_sweep_with_the_cause(store, monkeypatch):
    from geolip_tuning.ray_backend import engine, worker

    class Stillborn(worker.Worker):
        def setup(self, config):
            raise ImportError("planted")

    monkeypatch.setattr(engine, "Worker", Stillborn)
    monkeypatch.setattr(engine, "MAX_FALSE_STARTS", 0)
    with pytest.raises(lab.TrainingError, match=r"Workers fail to start.*ImportError: planted"):
        lab.sweep("smoke", TINY)
    assert "RUNNING" not in {run.info.status for run in store.search({"geolip.kind": None})}


def test_hyperband_prunes_by_steps(home):
    settings = TINY | {"train.steps": 18, "train.eval_every": 2, "sweep.pruner": "hyperband"}
    trials = lab.sweep("smoke", settings, trials=14)["trials"]
    assert {trial["epochs"] for trial in trials if trial["state"] == "COMPLETE"} == {9}
    assert {trial["epochs"] for trial in trials if trial["state"] == "PRUNED"} in ({1}, {3}, {1, 3})


def test_a_sweep_stops_early_when_all_trials_fail_alike(store):
    hopeless = ALONE | {"sweep.space.train.lr": {"low": 1e29, "high": 1e30}}
    with pytest.raises(lab.TrainingError, match=r"failed alike\. Diverged") as failure:
        lab.sweep("smoke", hopeless, trials=50)
    assert states(failure.value.result).count("FAIL") == 5
    assert "RUNNING" not in states(failure.value.result)
    with pytest.raises(lab.UserError, match="no complete trial"):
        lab.promote("smoke", "m")
    assert not store.client.search_registered_models()


def test_resources_that_no_node_has_are_refused(home):
    import ray

    have = ray.cluster_resources()
    with pytest.raises(lab.UserError, match=rf"asks for 640 CPUs.*is {have['CPU']:g} CPUs"):
        lab.sweep("smoke", {"sweep.cpus_per_trial": 640})
    if "GPU" not in have:
        with pytest.raises(lab.UserError, match=r"0\.5 GPUs.*and 0 GPUs"):
            lab.sweep("smoke", {"sweep.gpus_per_trial": 0.5})
    assert lab.runs().is_empty()


def test_confirmation_lets_the_mean_over_fresh_seeds_choose(store):
    settings = ALONE | {"sweep.confirm_top": 2, "sweep.confirm_seeds": 3, "sweep.keep_weights": 1}
    sweep = lab.sweep("smoke", settings, trials=5)
    board = lab.runs("smoke")
    confirmed = board.drop_nulls("mean")
    assert set(confirmed["number"]) == {0, *board.filter(state="COMPLETE")["number"][:2]}
    assert sweep["trials"][0]["params"]["model.n_anchors"] == 16  # the default
    for trial in confirmed.to_dicts():
        repeats = store.search({"mlflow.parentRunId": trial["run_id"]})
        assert sorted(run.data.params["seed"] for run in repeats) == ["1", "2", "3"]
        scores = [run.data.metrics["best/accuracy"] for run in repeats]
        assert trial["mean"] == pytest.approx(statistics.mean(scores))
        assert trial["std"] == pytest.approx(statistics.stdev(scores))
    assert sweep["best"]["mean"] == confirmed["mean"].max()
    assert lab.promote("smoke", "m")["run_id"] == sweep["best"]["run_id"]
    assert re.search("seed noise|No other config did better", sweep["verdict"])
    assert lab.sweep("smoke", settings, trials=5) == sweep


def test_one_config_over_seeds_is_a_sweep(home):
    sweep = lab.sweep("smoke", ALONE | {"sweep.space": {"seed": [0, 1, 2]}})
    mean = statistics.mean(trial["value"] for trial in sweep["trials"])
    assert re.fullmatch(
        rf"The default config scores {mean:.4f} ± \S+ over 3 seeds.", sweep["verdict"]
    )


def test_two_objectives_give_a_front_and_promotion_asks(home):
    sizes = [{"model.d_model": 2, "train.lr": 1e-6}, {"train.epochs": 8}]
    sizes.append({"model.d_model": 32, "train.lr": 1e-6})
    settings = {"sweep.second_objective": "parameters", "sweep.start": sizes}
    assert lab.sweep("smoke", ALONE | settings, trials=3)["pareto"] == [1, 0]
    with pytest.raises(lab.UserError, match=r"(?s)Which trial.*--trial 1.*--trial 0"):
        lab.promote("smoke", "m")
    assert lab.promote("smoke", "m", trial=0)["version"] == 1


def test_a_budget_in_time_ends_the_sweep_and_counts_across_launches(home):
    settings = TINY | {"sweep.trials": None, "sweep.time": "8s"}
    sweep = lab.sweep("smoke", settings)
    assert set(states(sweep)) <= {"COMPLETE", "CUT_SHORT", "PRUNED"}
    assert lab.sweep("smoke", settings) == sweep


def test_a_budget_in_time_ends_an_epoch_and_leaves_a_model(home):
    endless = {"train.steps": 10**7, "train.eval_every": 10**7, "sweep.time": "5s"}
    sweep = lab.sweep("smoke", TINY | endless)
    assert "CUT_SHORT" in states(sweep)
    for trial in sweep["trials"]:
        assert trial["value"] is not None and trial["reason"].startswith("Out of time")
    assert lab.promote("smoke", "m")["version"] == 1


@pytest.mark.parametrize(
    "step",
    [
        "geolip_tuning.storage.ledger.Ledger.finish",
        "geolip_tuning.storage.recorder.TrialRecorder._file",
    ],
)
def test_a_trial_that_ended_but_was_not_recorded_is_not_trained_again(store, monkeypatch, step):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(step, lambda *arguments: 1 / 0)
        lab.sweep("smoke", TINY, trials=1)
    monkeypatch.setattr(
        "geolip_tuning.ray_backend.engine.run", lambda *arguments: pytest.fail("trained again")
    )
    assert states(lab.sweep("smoke", TINY, trials=1)) == ["COMPLETE"]
    assert lab.promote("smoke", "m")["version"] == 1


def test_an_ablation_gives_each_changes_effect_on_the_same_seeds(home, capsys):
    changes = [{"train.lr": 1e-7}, {"model.architecture": "conv"}, {"model.tap_dim": 2}]
    small = {"data.limit": 128, "train.epochs": 3, "model.n_layers": 1, "sweep.ablate": changes}
    sweep = lab.sweep("ablation", small)
    assert states(sweep) == ["COMPLETE"] * 9
    assert "Leaving out {'model.tap_dim': 2}" in capsys.readouterr().err
    default, _, idle = sweep["effects"]
    assert (default["change"], idle["change"], idle["seeds"]) == ({}, {"train.lr": 1e-7}, 3)
    assert idle["effect"] == pytest.approx(idle["mean"] - default["mean"]) and idle["beyond_noise"]


def test_a_result_that_is_lost_with_its_node_does_not_end_the_sweep(store, monkeypatch, capsys):
    import ray

    get, losses = ray.get, [ray.exceptions.ObjectLostError("00" * 28, None, "")]

    def lose_one(*arguments, **options):
        result = get(*arguments, **options)
        if isinstance(result, dict) and "update" in result and losses:
            raise losses.pop()
        return result

    monkeypatch.setattr(ray, "get", lose_one)
    assert states(lab.sweep("smoke", {"data.limit": 64}, trials=2)) == ["COMPLETE"] * 2
    assert "lost with its node" in capsys.readouterr().err
    audit(store, "smoke", 2)
