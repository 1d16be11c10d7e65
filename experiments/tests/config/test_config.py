import random
import re

import numpy as np
import pytest

from geolip_experiments.config import build, dump, flatten, load_config, preset_names
from geolip_experiments.errors import UserError, redact
from geolip_experiments.schema.syntax import parse, to_yaml
from geolip_model import MODERN


@pytest.fixture
def from_text(tmp_path):
    def load(text, *overrides):
        (path := tmp_path / "my config.yaml").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
        return load_config(path, overrides)

    return load


@pytest.mark.parametrize("name", preset_names())
def test_presets_survive_being_stored(name, from_text):
    config = load_config(name)
    assert from_text(dump(config, sweep=True)) == config == build(flatten(config, sweep=True))


def test_scientific_notation_is_a_float_everywhere(from_text):
    config = from_text(
        "train: {lr: 1e-3}\n"
        "sweep:\n  space:\n"
        "    train.lr: {low: 1e-3, high: 1E-1, log: true}\n"
        "    train.weight_decay: [1e-3, 0]\n",
        "model.dropout=1e-3",
    )
    space = config.sweep.space
    found = [config.train.lr, space["train.lr"].low, space["train.weight_decay"].choices[0]]
    assert [*found, config.model.dropout] == [0.001] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {lr: fast}", "train.lr: input should be a valid number, not 'fast'"),
        ("train:\n  lr: 0,001", "train.lr: input should be a valid number, not '0,001'"),
        ("train: {epochs: true}", "train.epochs"),
        ("train: {lr: 1e999}", "train.lr"),
        ("model: {n_anchor: 4}", "Unknown key model.n_anchor. Did you mean model.n_anchors?"),
        ("lr: 0.1", "Did you mean train.lr?"),
        ("Train: {epochs: 3}", "Did you mean train?"),
        ("model: {n_anchors: 4, n_comp: 8}", "model.n_comp (8) cannot exceed n_anchors (4)"),
        ("model: small", "model is a section"),
        ("seed: 1\nseed: 2", "line 2: seed is set twice"),
        ("train:\n\tlr: 1", "line 2"),
        ("- a\n- b", "should hold settings"),
        ("seed: !!python/object/apply:os.getcwd []", "line 1"),
        ("extends: quickstrat", "Did you mean quickstart?"),
        ("extends: my config.yaml", "extends itself"),
        ("extends: gone.yaml", "gone.yaml: No such file"),
        ("train:\n  clip:", "line 2: clip has no value"),
        ("sweep: {time: 30}", "such as 90s"),
        ("model: {vocab_size: 9}", "model.vocab_size does not apply"),
        ("sweep: {space: {train.epochs: [0, 2]}}", "train.epochs: input should be greater"),
        ("format: 3", "Upgrade"),
        ("sweep: {space: {model.n_ancors: [1]}}", "Did you mean model.n_anchors?"),
        ("sweep: {space: {train.lr: [0.1, fast]}}", "sweep.space.train.lr: input should be"),
        ("sweep: {space: {train.lr: {low: 2, high: 1}}}", "train.lr: low (2) is above high (1)"),
        ("sweep: {space: {train.lr: {low: 0, high: 1, log: true}}}", "positive low"),
        ("sweep: {space: {train.lr: {min: 1, max: 2}}}", "A range takes choices, low, high"),
        ("sweep: {space: {model.n_comp: {low: 1.5, high: 4}}}", "valid integer, not 1.5"),
        ("sweep: {space: {model.n_comp: {low: 1, high: 4, step: 2}}}", "do not lead"),
        ("sweep: {space: {data.split_seed: [1, 2]}}", "cannot vary within a sweep"),
        ("sweep: {sampler: grid, space: {train.lr: {low: 1, high: 2}}}", "a grid needs"),
        ("sweep: {start: [{model.n_comp: 99}]}", "sweep.start"),
        (b"name: caf\xe9", "not UTF-8"),
        ("tags: " + "[" * 50 + "]" * 50, "levels of nesting"),
        ("tags: " + "[" * 100_000 + "]" * 100_000, "over 16 levels of nesting"),
        ("tags: &a {x: *a}", "levels of nesting"),
        pytest.param("#" * (5 << 20), "too large", id="too large"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named(from_text, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        from_text(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(from_text, encoding):
    text = "name: café\n\ntrain:\n  lr: 2e-3\n"
    assert from_text(text.replace("\n", "\r\n").encode(encoding)) == from_text(text)


def test_later_layers_win_and_a_space_is_replaced_whole(from_text, tmp_path):
    (tmp_path / "base.yaml").write_text("extends: smoke\ntags: {a: 1}\ntrain.lr: 0.5\nseed: 4")
    config = from_text(
        "extends: base.yaml\ntags: {b: x}\nsweep: {space: {model: {n_comp: [1, 2]}, seed: [1]}}",
        "seed=010",
        "sweep.space.train.lr={low: 1e-4, high: 1}",
        "sweep.space.seed=null",
    )
    assert (config.name, config.seed, config.train.lr) == ("my config", 10, 0.5)
    assert (config.model.d_model, config.tags) == (16, {"a": 1, "b": "x"})
    assert list(config.sweep.space) == ["model.n_comp", "train.lr"]


def test_an_override_takes_its_key_out_of_the_search():
    config = load_config("smoke", ["train.lr=0.5"])
    assert set(load_config("smoke").sweep.space) - set(config.sweep.space) == {"train.lr"}


def test_text_overrides_stay_text():
    config = load_config("smoke", ["name=2024", "data.source=a: [b]=c", "tags.v=1.10"])
    assert (config.name, config.data.source, config.tags) == ("2024", "a: [b]=c", {"v": "1.10"})


def test_numpy_values_are_accepted_from_python():
    assert load_config("smoke", {"train.epochs": np.int64(3)}).train.epochs == 3


def test_any_scalar_survives_yaml():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("01e.-+_ :#~nul'\"é\n", k=rng.randrange(6)))
        values = [text, rng.uniform(-1, 1) * 10.0 ** rng.randint(-20, 20), rng.randint(-99, 99)]
        assert parse(to_yaml(values), "test") == values


def test_passwords_are_hidden():
    text = "at postgresql://ann:p@s/s:1@db:5432/x and https://h/?user=a&password=b&c=d"
    assert (
        redact(text) == "at postgresql://ann:***@db:5432/x and https://h/?user=a&password=***&c=d"
    )


def test_modern_is_short_for_its_keys_and_those_beside_it_win(from_text):
    spelled_out = load_config("smoke", {f"model.{key}": value for key, value in MODERN.items()})
    assert load_config("smoke", ["model.preset=modern"]) == spelled_out != load_config("smoke")
    assert "preset" not in dump(spelled_out)
    model = from_text("model: {output: gated, preset: modern}").model
    assert (model.output, model.pre_norm) == ("gated", True)
    with pytest.raises(UserError, match=r"model\.preset can only be modern"):
        load_config("smoke", ["model.preset=new"])
    with pytest.raises(UserError, match=r"Compare it in sweep\.ablate"):
        load_config("smoke", ["sweep.space.model.preset=[modern]"])


NEW_PRESETS = {"recall", "demo", "long-text", "table", "text-pretrained", "images-pretrained"}


@pytest.mark.parametrize("name", sorted(set(preset_names()) - NEW_PRESETS))
def test_released_presets_keep_the_cards_layer(name):
    model = load_config(name).model
    found = model.attention, model.window, model.pre_norm, model.serial_streams, model.output
    assert found == ("softmax", None, False, False, "gated")
