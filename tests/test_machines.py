"""What a machine allows, what it cannot do, and `geolip check`, which says both."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch

import geolip_lab as lab
from geolip_data.core import limits
from geolip_experiments import checkup, device
from geolip_experiments.config import load_config
from geolip_experiments.machine import allowed_cpus
from geolip_tuning.ray_backend import cluster, guard


def test_only_the_cpus_and_memory_that_are_allowed_are_offered(monkeypatch):
    everything = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(everything)})
    try:
        assert allowed_cpus() == 1
    finally:
        os.sched_setaffinity(0, everything)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1000")
    with guard.private_ray():
        assert guard.offered() == {"num_cpus": 1, "object_store_memory": 300 << 20}


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_control_group_above_ours_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"{line}\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    assert limits.memory_bytes() == 123456


def test_apples_gpu_holds_up_no_trial_unless_it_is_asked_for(monkeypatch):
    with guard.private_ray(), monkeypatch.context() as apple:
        apple.setattr(guard, "sys", SimpleNamespace(platform="darwin"))
        assert guard.offered()["num_gpus"] == 0
    monkeypatch.setattr(cluster, "_nodes", lambda: [{"CPU": 8}])
    for name, slots in (("auto", 8), ("mps", 1)):
        assert cluster.Cluster(load_config("smoke", {"train.device": name}), False).slots() == slots


def test_windows_is_sent_to_wsl(home, monkeypatch):
    monkeypatch.setattr("geolip_experiments.machine.sys", SimpleNamespace(platform="win32"))
    for call in (
        lambda: lab.train("smoke"),
        lambda: lab.sweep("smoke"),
        lab.ui,
        lab.node,
        lab.check,
    ):
        with pytest.raises(lab.UserError, match="WSL"):
            call()


@pytest.mark.parametrize(
    ("built", "available", "cause"),
    [
        (False, False, "built without CUDA"),
        (True, False, "needs a driver for CUDA 13.0, and this one is for CUDA 12"),
        (True, True, "no kernels for the Tesla V100"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_its_cause_and_a_command(
    monkeypatch, built, available, cause
):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(
        device, "nvidia_smi", lambda: "| Driver Version: 550.54  CUDA Version: 12.4 |"
    )
    answers = {"is_available": available, "get_device_capability": (7, 0)}
    answers |= {
        "get_arch_list": ["sm_75", "sm_120", "compute_120"],
        "get_device_name": "Tesla V100",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with pytest.raises(lab.UserError, match=f"{cause}.*pip install"):
        device.pick_device("cuda")
    assert device.pick_device().type == device.device_or_best("cuda:1").type == "cpu"


def test_a_trained_model_keeps_to_the_chosen_device(home, monkeypatch):
    monkeypatch.setattr(device, "cuda_problem", lambda: "")  # as if there were a GPU
    run = lab.train("smoke", {"train.device": "cpu", "data.limit": 32, "train.epochs": 1})
    assert "test/accuracy" in run["metrics"]
    assert lab.load(run["run_id"]).network.head.weight.device.type == "cpu"


@pytest.mark.parametrize(
    ("error", "is_fault"),
    [
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasSgemm"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"), True),
        (torch.OutOfMemoryError("CUDA out of memory"), False),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False),
    ],
)
def test_a_librarys_error_on_the_device_is_a_fault_of_the_device(error, is_fault):
    assert device.is_device_fault(error) == is_fault


def test_check_says_what_is_used_and_notices_what_is_wrong(home, monkeypatch, free_port):
    monkeypatch.setattr("geolip_experiments.training.execution.can_compile", lambda device: False)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2048")
    found = lab.check()
    [machine] = found["machines"]
    assert found["problems"] == [] and str(home) in found["storage"]["store"]
    assert machine["facts"]["memory"] == "2.0 GiB, the limit of Slurm"
    assert "without compilation" in machine["trainings"][1]["note"]

    class Drifting(checkup.Trainer):
        def _validate(self):
            scores = super()._validate()
            return scores | {"val/loss": scores["val/loss"] + bool(self.step.notice)}

    monkeypatch.setattr(checkup, "Trainer", Drifting)
    monkeypatch.setenv("OPTUNA_STORAGE", f"postgresql://ann:secret@127.0.0.1:{free_port()}/x")
    found = lab.check()
    assert "Cannot use the Optuna study" in found["problems"][0] and "secret" not in str(found)
    assert "cpu, compile, float32: its loss differs" in found["problems"][1]


def test_a_closed_terminal_stops_no_work(monkeypatch):
    from geolip_experiments.console import say

    terminal, screen = os.openpty()
    os.close(terminal)
    with os.fdopen(screen, "wb", buffering=0) as raw:
        closed = SimpleNamespace(write=lambda text: raw.write(text.encode()), flush=raw.flush)
        with pytest.raises(OSError, match="Input/output error"):
            closed.write("lost")
        monkeypatch.setattr(sys, "stderr", closed)
        say("unheard")
