import os

import pytest

from geolip_experiments.config import load_config


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "sweep"),
        (["presets"], 0, "quickstart"),
        (["train", "smoke", "model.n_anchor=4"], 2, "Did you mean model.n_anchors?"),
        (["sweep", "smoke", "train.lr=fast"], 2, "train.lr"),
        (["sweep", "smoke", "--trials", "0"], 2, "sweep.trials"),
        (["train", "gone.yaml"], 2, "gone.yaml"),
        (["train", "smoke", "epochs"], 2, "KEY=VALUE"),
        pytest.param(["train", f"tags.note={'long ' * 60}"], 2, "Name a preset", id="too long"),
    ],
)
def test_help_and_config_errors_need_no_heavy_import(geolip, arguments, status, message):
    output = geolip(*arguments, status=status, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    lines = output.stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert "pydantic" in imported and not imported & {"torch", "ray", "mlflow", "optuna"}
    assert message in output.stdout + lines[-1]


def test_a_printed_preset_is_a_working_config(geolip, tmp_path):
    (path := tmp_path / "smoke.yaml").write_text(geolip("presets", "smoke").stdout)
    assert load_config(path) == load_config("smoke")


def test_looking_at_results_creates_no_store(geolip, tmp_path):
    output = geolip("runs", status=2, env=os.environ | {"GEOLIP_HOME": str(tmp_path / "none")})
    assert "no runs" in output.stderr and not (tmp_path / "none").exists()


@pytest.mark.slow
def test_a_first_sweep_prints_only_our_own_lines(geolip, home, tmp_path):
    output = geolip("sweep", "smoke", "--trials", "1", env=os.environ | {"HOME": str(tmp_path)})
    assert "token" not in output.stdout + output.stderr
    assert (tmp_path / ".ray/auth_token").stat().st_mode & 0o077 == 0
