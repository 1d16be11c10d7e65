import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from geolip_model import GeometricTransformer, PlainTransformer, storage


@pytest.fixture
def path(tiny, tmp_path):
    path = tmp_path / "new folder" / "modèle.safetensors"
    tiny().save(path)
    return path


def rewrite(path, weights=None, **metadata):
    """Change a saved file. A weight of None is removed."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | metadata
    weights = load_file(path) | (weights or {})
    save_file({k: v.clone() for k, v in weights.items() if v is not None}, path, metadata)


@pytest.mark.parametrize("kind", [GeometricTransformer, PlainTransformer])
def test_files_of_format_1_still_load(kind):
    folder = Path(__file__).parent / "format-1"
    expected = json.loads((folder / "expected.json").read_text())
    model = kind.load(folder / f"{kind.architecture}.safetensors")
    logits = model(torch.tensor([expected["tokens"]]))[0, -1]
    assert_close(logits, torch.tensor(expected[kind.architecture]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": {"cross_rot_0.upper": None}}, "missing cross_rot_0.upper"),
        ({"weights": {"extra": torch.zeros(1)}}, "unexpected extra"),
        ({"weights": {"final_norm.bias": torch.zeros(1)}}, "wrong shape for final_norm.bias"),
        ({"geolip_format": "2"}, "format version 2.*upgrade"),
        ({"config": '{"n_wings": 2}'}, "n_wings"),
        ({"config": '{"architecture": "plain"}'}, "holds a plain model"),
    ],
)
def test_a_file_that_does_not_fit_says_why(path, change, message):
    rewrite(path, **change)
    with pytest.raises(ValueError, match=message):
        GeometricTransformer.load(path)


def test_other_files_are_recognised_as_such(path):
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match="damaged"):
        GeometricTransformer.load(path)
    torch.save({"weight": torch.zeros(1)}, path)
    with pytest.raises(ValueError, match="not a safetensors file"):
        GeometricTransformer.load(path)
    save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(ValueError, match="from_geolip_core"):
        GeometricTransformer.load(path)
    with pytest.raises(FileNotFoundError, match="no model file"):
        GeometricTransformer.load(path.parent)


@pytest.mark.parametrize("kind", [GeometricTransformer, PlainTransformer])
def test_a_lab_runs_weights_point_to_the_labs_loader(kind, tmp_path):
    path = tmp_path / "best.safetensors"
    save_file({"backbone.weight": torch.zeros(1)}, path, {"geolip": json.dumps({"format": 1})})
    with pytest.raises(ValueError, match=r"lab run's weights.*geolip_lab\.load.*network\.backbone"):
        kind.load(path)


def test_loading_keeps_name_and_dtype_and_draws_no_random_numbers(tiny, path):
    model = tiny().bfloat16()
    model.name = "mine"
    model.save(str(path))
    before = torch.get_rng_state()
    loaded = GeometricTransformer.load(str(path))
    assert torch.equal(torch.get_rng_state(), before)
    assert (loaded.name, loaded.training) == ("mine", False)
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_compiled_layers_and_tied_weights_are_saved_plainly(tiny, path):
    model = tiny(vocab_size=5)
    model["head"].weight = model["embed"].weight
    expected = model.state_dict()
    model["layer_1"] = torch.compile(model["layer_1"], backend="eager")
    model.save(path)
    assert_close(GeometricTransformer.load(path).state_dict(), expected)


def test_a_saved_file_has_the_permissions_of_any_other(path):
    other = path.with_name("other")
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode


def test_a_failed_save_leaves_the_old_file(tiny, path, monkeypatch):
    def fill_the_disk(tensors, target, metadata):
        target.write_bytes(b"half")
        raise OSError("no space left")

    before = path.read_bytes()
    monkeypatch.setattr(storage, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        tiny().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
