"""What a machine allows, what it cannot do, and `geolip check`, which says both."""

import os
import subprocess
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


def pretend(monkeypatch, built, available, capability, kernels=("sm_75", "sm_90", "sm_120")):
    """A GPU under a driver for CUDA 12.8, and a build of torch for CUDA 13."""
    said = f"| CUDA Version: 12.8 |\ncompute_cap\n{capability[0]}.{capability[1]}"
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(device, "nvidia_smi", lambda *asked: said.split("\n", 1)[bool(asked)])
    answers = {"is_available": available, "get_device_capability": capability}
    for name, answer in (answers | {"get_arch_list": kernels, "get_device_name": "X1"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ((False, False, (9, 0)), "built without CUDA.*pip install"),
        ((True, False, (9, 0)), "needs a driver for CUDA 13.0, and this one is for CUDA 12.*cu126"),
        ((True, False, (12, 0)), r"Update the driver\.$"),
        ((True, True, (7, 0)), "no kernels for the X1.*cu126"),
        ((True, True, (12, 0), ["sm_50", "sm_90", "compute_90"]), "no kernels.*torchvision$"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gets_its_cause_and_a_remedy(monkeypatch, machine, message):
    pretend(monkeypatch, *machine)
    with pytest.raises(lab.UserError, match=message):
        device.pick_device("cuda")
    assert device.device_or_best("cuda:1").type == "cpu"


def test_kernels_serve_the_later_gpus_of_their_generation(monkeypatch):
    pretend(monkeypatch, True, True, (8, 9), ["sm_80", "sm_86", "sm_90"])
    assert device.cuda_problem() == ""


def test_training_stops_at_an_unusable_gpu_unless_the_cpu_was_chosen(home, monkeypatch):
    pretend(monkeypatch, True, False, (9, 0))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(lab.UserError, match=r"(?s)has a GPU, but.*train\.device=cpu"):
        lab.train("smoke")
    device.check_no_idle_gpu("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    device.check_no_idle_gpu("auto")


def test_a_trial_keeps_to_one_node_unless_more_are_allowed(monkeypatch):
    monkeypatch.setattr(cluster, "_nodes", lambda: [{"CPU": 3}, {"CPU": 3}])

    def joined(settings):
        return cluster.Cluster(load_config("smoke", settings.split()), False)

    assert (joined("train.workers=2").slots(), joined("").strategy) == (2, "STRICT_PACK")
    with pytest.raises(lab.UserError, match=r"token.*sweep\.span_nodes=true"):
        joined("train.workers=4")
    spread = joined("train.workers=2 sweep.span_nodes=true")
    assert (spread.slots(), spread.strategy) == (3, "PACK")


def test_a_start_of_ray_that_times_out_is_tried_again_and_leaves_no_process():
    children = []

    def start(failures):
        if len(children) == failures:
            return "up"
        children.append(subprocess.Popen(["sleep", "600"]))
        raise Exception("The current node timed out during startup.")

    assert guard.started(lambda: start(1)) == "up"
    with pytest.raises(lab.TrainingError, match=r"^Ray timed out[^\n]*$"):
        guard.started(lambda: start(9))
    assert [child.wait(10) for child in children] == [-9] * 3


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
