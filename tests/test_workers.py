"""One model on several processes, with gloo on the CPU."""

import psutil
import pytest
import torch
from benchmarks.soak import audit

import geolip_lab as lab

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]


@pytest.fixture(scope="module")
def ray_cpus():
    return 2


def test_two_workers_give_the_weights_of_one(home):
    torch.manual_seed(0)
    features = torch.randn(65, 5, 3)  # the last batch has one row, so one worker has none
    rows = features, (features[:, 0, 0] > 0).long()
    data = {"train": rows, "val": (features + 0.01, rows[1])}
    settings = {"train.batch_size": 16, "train.epochs": 3, "model.dropout": 0, "train.lr": 1e-3}
    settings |= {"data.test_fraction": 0, "model.d_model": 16, "train.device": "cpu"}
    # Without rotary positions a key's bias has no gradient, and Adam amplifies the rounding in it.
    settings |= {"model.rope": True, "train.metric": "val/loss"}
    one, two = (lab.train("sequences", settings | {"train.workers": n}, data=data) for n in (1, 2))
    weights = [lab.load(run["run_id"]).network.state_dict() for run in (one, two)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
    assert two["metrics"]["train/loss"] == pytest.approx(one["metrics"]["train/loss"], abs=1e-5)


def kill_a_follower():
    for process in psutil.Process().children(recursive=True):
        if process.status() != "zombie" and "_follow" in " ".join(process.cmdline()):
            process.kill()
            return True
    return False


def test_a_run_says_that_one_of_its_workers_died(home, monkeypatch):
    monkeypatch.setattr(
        "geolip_experiments.run._TrackedRun._note_execution", lambda _: kill_a_follower()
    )
    with pytest.raises(lab.TrainingError, match=r"(?s)Another of its workers died.*--resume"):
        lab.train("smoke", {"train.workers": 2, "train.epochs": 6, "train.device": "cpu"})


def test_a_trial_resumes_when_one_of_its_workers_is_killed(store, monkeypatch, capsys):
    from geolip_tuning.storage.recorder import TrialRecorder

    save, killed = TrialRecorder.save_checkpoint, []

    def save_and_kill(*arguments):
        save(*arguments)
        if not killed and kill_a_follower():
            killed.append(True)

    monkeypatch.setattr(TrialRecorder, "save_checkpoint", save_and_kill)
    settings = {"train.workers": 2, "train.epochs": 9, "train.device": "cpu", "data.limit": 64}
    settings["sweep.pruner"] = "asha"  # which saves a checkpoint after the first epoch
    settings["sweep.start"] = [{"train.lr": 0.01}, {"train.lr": 0.02}]
    sweep = lab.sweep("smoke", settings, trials=2)
    assert killed and "Trial 0 lost its worker, and will resume" in capsys.readouterr().err
    assert [trial["state"] for trial in sweep["trials"]] == ["COMPLETE"] * 2
    audit(store, "smoke", 2)


def test_more_workers_than_fit_are_refused(home):
    with pytest.raises(lab.UserError, match=r"train\.workers is 640, and only \d+ fit"):
        lab.sweep("smoke", {"train.workers": 640, "train.batch_size": 640})
