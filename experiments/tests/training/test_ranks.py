"""Two real ranks without Ray: with gloo on the CPU, and with NCCL on one GPU."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

from geolip_experiments.config import load_config
from geolip_experiments.tasks import load_data
from geolip_experiments.training import ranks
from geolip_experiments.training.loop import Trainer

DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
# The last batch has one row, so one rank has none. The stem has batch norm.
SETTINGS = "data.limit=49 train.batch_size=16 model.dropout=0 train.precision=float32 "
SETTINGS += "train.execution=eager model.rope=true train.lr=1e-3 loss.contrastive=0.5 data.shift=1"


def trainer(settings):
    config = load_config("smoke", settings.split())
    run = Trainer(config, load_data(config, Path()))
    run.network.stems["pixels"].augmented = lambda batch: {}  # since each rank has its own draws
    return run


@contextmanager
def pair(device, settings=""):
    """Rank 0's trainer, and the process of rank 1, whose death aborts the group as under Ray."""
    settings, others = f"{SETTINGS} train.device={device} train.workers=2 {settings}", []

    def invite(meeting):
        command = [sys.executable, __file__, device, str(meeting.port), settings]
        # NCCL lets two ranks share a GPU only if it takes them to be on two hosts.
        others.append(subprocess.Popen(command, env=os.environ | {"NCCL_HOSTID": "second"}))
        threading.Thread(target=lambda: others[0].wait() and ranks.abort(), daemon=True).start()

    ranks.lead("127.0.0.1", 2, torch.device(device), invite)
    try:
        yield trainer(settings), others[0]
    finally:
        ranks.leave()
        try:
            others[0].wait(10)
        finally:
            others[0].kill()
            time.sleep(0.5)  # for the thread, which must not abort the next test's group


@pytest.mark.parametrize("device", DEVICES)
def test_two_ranks_train_as_one_does_and_leave_together(device):
    with pair(device) as (shared, other):
        list(shared.epochs())
        time.sleep(1)
    assert other.returncode == 0
    list((alone := trainer(f"{SETTINGS} train.device={device}")).epochs())
    for key in ("train/loss", "train/contrastive_loss", "val/loss"):
        found, expected = (run.history[-1].metrics[key] for run in (shared, alone))
        assert found == pytest.approx(expected, rel=1e-3 if device == "cuda" else 1e-4)
    found, expected = (dict(run.network.named_buffers()) for run in (shared, alone))
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_dead_rank_ends_the_run_at_once_and_no_epoch_is_kept_after_it(device):
    with pair(device, "train.epochs=50") as (run, other):
        next(run.epochs())
        other.kill()
        start = time.monotonic()
        with pytest.raises(RuntimeError):
            list(run.epochs())
    assert len(run.history) == 1 and time.monotonic() - start < 60


@pytest.mark.parametrize("device", DEVICES)
def test_an_early_stop_does_not_wait_for_the_others(device):
    with pair(device, "train.epochs=50") as (run, other):
        next(run.epochs())
        start = time.monotonic()
        ranks.leave()
        assert not torch.distributed.is_initialized() and time.monotonic() - start < 60
        other.kill()


def test_a_rank_that_never_starts_is_not_waited_for():
    with pytest.raises(RuntimeError, match="Not all of the workers have started"):
        ranks.lead("127.0.0.1", 2, torch.device("cpu"), lambda meeting: ranks.abort())


@pytest.mark.parametrize(("given", "bound"), [("cuda:2", "cuda:2"), ("cuda", "cuda:1")])
def test_nccl_is_bound_to_the_ranks_own_gpu(monkeypatch, given, bound):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    with mock.patch.object(ranks.dist, "init_process_group") as init:
        ranks.lead("127.0.0.1", 1, torch.device(given), lambda meeting: None)
    assert init.call_args.kwargs["device_id"] == torch.device(bound)


if __name__ == "__main__":
    ranks.join(ranks.Meeting("127.0.0.1", int(sys.argv[2]), 2), 1, torch.device(sys.argv[1]))
    trainer(sys.argv[3]).follow()
    ranks.leave()
