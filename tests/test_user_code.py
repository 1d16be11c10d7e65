"""A user's parts, losses, metrics and probes, and the copy of them that a run keeps."""

import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
import torch

import geolip_lab as lab
from geolip_experiments.config import load_config, override
from geolip_experiments.preparation import Setup
from geolip_experiments.training.loop import Trainer
from geolip_experiments.user_code import files, trust

MINE = """\
import torch
from torch import nn

import geolip_lab as lab


class Damped(nn.Module):
    class Options(lab.Options):
        damping: float = 0.5

    def __init__(self, built_in, config):
        super().__init__()
        self.built_in, self.damping = built_in, config.options.damping

    def forward(self, a, b):
        from kit.tools import SIGN

        return self.built_in(a, b) * self.damping * SIGN


class Narrow(Damped):
    def forward(self, a, b):
        return self.built_in(a, b)[..., :1]


class Lone(Damped):
    def forward(self, a):
        return a


class Needy(nn.Module):
    def __init__(self, width):
        super().__init__()


class Rival(Damped):
    class Options(lab.Options):
        damping: int = 3


class Wrapped(nn.Module):
    def __init__(self, built_in, config):
        super().__init__()
        self.built_in = self.tied = built_in
        self.gain = nn.Parameter(torch.tensor(torch.ones(1).item()))

    def forward(self, *given):
        return self.built_in(*given)


class Size:
    def __call__(self, outputs, batch, layers):
        return outputs.square().mean() + 0 * layers[0].state["embedding"].sum()


class Unsummed:
    def __call__(self, outputs, batch, layers):
        return outputs


class Hits:
    higher_is_better = True

    def __call__(self, outputs, truth):
        return (outputs.argmax(-1) == truth).float().mean()


class Width:
    def __call__(self, layer):
        return layer.output.shape[-1]
"""
DAMPED = {"model.parts.compose": "mine:Damped"}
QUICK = {"data.limit": 64, "train.epochs": 1}
SOURCE = Path(__file__).with_name("largest_digit.py")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project" / "kit").mkdir(parents=True)
    (folder / "tools.py").write_text("from .signs import SIGN\n")
    (folder / "signs.py").write_text("SIGN = 1\n")
    (folder / "unused.py").write_text("SECRET = 1\n")
    (folder.parent / "mine.py").write_text(MINE)
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(trust, "_trusted", set())
    return folder.parent


def network(*settings, preset="smoke"):
    setup = Setup.load(load_config(preset, QUICK, *settings))
    return Trainer(setup.config, setup.data).network


def edit():
    Path("kit/signs.py").write_text("SIGN = -1\n")


def test_a_part_goes_into_every_layer_or_a_chosen_one(home):
    def kinds(*settings):
        layers = network({"model.n_layers": 2}, *settings).backbone.layers
        return [type(layer["compose"]).__name__ for layer in layers]

    assert kinds(DAMPED) == ["Damped", "Damped"]
    assert kinds(["model.parts.layer_1.compose=mine:Damped"]) == ["QuaternionCompose", "Damped"]
    assert kinds(DAMPED, ["model.parts.compose=null"]) == ["QuaternionCompose"] * 2
    assert network(DAMPED, ["options.damping=0.25"]).backbone.layer_0.compose.damping == 0.25
    assert "compose" not in network(DAMPED, ["model.architecture=plain"]).backbone.layer_0


@pytest.mark.parametrize(
    "settings",
    [
        "model.parts.observer=mine:Wrapped model.attention=anchor",
        "model.parts.layer_0=mine:Wrapped model.pooling=readout",
        "model.parts.rotation=mine:Wrapped model.alignment=procrustes",
    ],
)
def test_a_part_that_only_wraps_changes_nothing_that_is_measured(home, settings):
    part, *rest = settings.split()
    rest += ["loss.spread=0.1", "data.limit=64", "train.epochs=1", "model.base_width=8"]
    wrapped, bare = (lab.train("smoke", each) for each in ([part, *rest], rest))
    assert wrapped["metrics"]["val/loss"] == pytest.approx(bare["metrics"]["val/loss"])
    assert {key for key in bare["metrics"] if "/grad_" not in key} <= wrapped["metrics"].keys()
    assert lab.explain(wrapped["run_id"])["anchors"] and lab.report(wrapped["run_id"])


def test_a_librarys_part_does_not_copy_the_library_into_the_model(home, tmp_path):
    run_id = lab.train("smoke", QUICK | {"model.parts.final_norm": "torch.nn:Identity"})["run_id"]
    folder = Path(lab.export(run_id, tmp_path / "sent")["path"])
    assert [each.name for each in (folder / "code").iterdir()] == ["geolip.zip"]
    assert lab.evaluate(str(folder))["metrics"] == lab.evaluate(run_id)["metrics"]


def test_a_package_still_finds_what_is_not_copied(project):
    (project / "kit/text.txt").write_text("kept")
    (project / "kit/__init__.py").write_text(
        "from importlib import import_module, resources\n"
        "assert import_module('.unused', __package__).SECRET\n"
        "assert (resources.files(__package__) / 'text.txt').read_text() == 'kept'\n"
        "from mine import Damped\n"
    )
    assert "kit/unused.py" not in load_config("smoke", {"model.parts.compose": "kit:Damped"}).code


def test_the_config_holds_the_files_that_are_imported_and_no_others():
    config = load_config("smoke", DAMPED)
    assert list(config.code) == ["kit/signs.py", "kit/tools.py", "mine.py"]
    without = override(config, {"model.parts.compose": None})
    assert (without.code, without.options.model_dump()) == ({}, {})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.parts.compose=mine:Narrow", r"compose=mine:Narrow gives \[3, \d+, 1\], where \[3,"),
        ("model.parts.compose=mine:Lone", "compose=mine:Lone, called with .* raised TypeError"),
        ("model.parts.compose=mine:Needy", r"is built as Needy\(built_in, config\)"),
        ("model.parts.compos=mine:Damped", "has no such part. Did you mean compose"),
        ("model.parts.compose=mine:Absent", "mine has no class named Absent"),
        ("model.parts.compose=absent:Damped", "cannot be imported from here"),
        ("model.parts.compose=mine.py", "names a class as MODULE:CLASS"),
        ("model.parts.compose=mine:Size", "should be a torch.nn.Module"),
        ("model.parts.observer=torch.nn:Identity", "has `anchors`, so it needs that too"),
        ("loss.terms.size=mine:Unsummed", "mine:Unsummed should give one number"),
        ("train.metrics.hits=mine:Size", "should set higher_is_better"),
        ("train.metrics.accuracy=mine:Hits", "the task has a metric of that name"),
        ("train.probes.width=mine:Hits", "train.probes.width=mine:Hits raised TypeError"),
        ("sweep.space.model.parts.compose=[null,mine:Narrow]", "compose=mine:Narrow gives"),
        ("sweep.space.model.parts.compose=[mine:Damped,mine:Rival]", "declare options.damping"),
        ("sweep.space.train.metrics.hits=[mine:Hits]", "cannot vary within a sweep"),
    ],
)
def test_a_mistake_is_refused_by_name_before_the_first_trial(home, setting, message):
    with pytest.raises(lab.UserError, match=message):
        lab.sweep("smoke", [setting])
    assert lab.runs().is_empty()


@pytest.mark.parametrize("preset", ["smoke", "recall"])
def test_a_loss_a_metric_and_a_probe_reach_any_task(store, preset):
    own = ["train.metrics.hits=mine:Hits", "train.metric=val/hits", "train.probes.width=mine:Width"]
    own += ["data.limit=64", "train.epochs=1"]
    run, plain = (lab.train(preset, own + more) for more in (["loss.terms.size=mine:Size"], []))
    metrics = run["metrics"]
    assert metrics["val/hits"] == pytest.approx(metrics["val/accuracy"])
    assert metrics["test/hits"] == pytest.approx(metrics["test/accuracy"])
    assert metrics["geometry/width.0"] == lab.load(run["run_id"]).config.model.d_model
    assert metrics["train/size_loss"] > 0 and metrics["val/loss"] != plain["metrics"]["val/loss"]


def test_a_stored_model_runs_the_code_that_it_was_trained_with(store, project):
    run_id = lab.train("smoke", DAMPED | QUICK)["run_id"]
    lab.promote(run_id, "m")
    before = lab.evaluate(run_id)["metrics"]
    assert store.download(run_id, "code/kit/signs.py") == b"SIGN = 1\n"
    assert store.find(run_id).data.params["model.parts.compose"] == "mine:Damped"

    edit()
    assert lab.evaluate(lab.train("smoke", DAMPED | QUICK)["run_id"])["metrics"] != before
    again = lab.train(run_id)
    assert [change.split(".py")[0] for change in again["differences"]] == ["Your kit/signs"]
    assert again["metrics"]["test/loss"] == before["test/loss"]
    assert lab.train(run_id, ["code=null"])["differences"] == ["kit/signs.py has changed."]
    shutil.rmtree(project / "kit"), (project / "mine.py").unlink()
    assert lab.evaluate("models:/m@champion")["metrics"] == before


def test_a_repeat_says_what_differs_in_data_and_libraries(store, messages):
    run_id = lab.train("readout", {"data.source": messages, "train.epochs": 1})["run_id"]
    assert lab.train(run_id)["differences"] == []
    store.client.set_tag(run_id, "version.torch", "1.0")
    messages.write_text(messages.read_text().replace("pond", "lake"))
    library, data = lab.train(run_id)["differences"]
    assert library.startswith("torch was 1.0, and is now") and "is not the same" in data


@pytest.mark.slow
def test_another_persons_model_runs_its_code_only_after_the_flag(
    home, new_home, project, tmp_path, monkeypatch, geolip
):
    ran = tmp_path / "ran"
    (project / "mine.py").write_text(f"{MINE}\nopen({str(ran)!r}, 'w').close()\n")
    run_id = lab.train("smoke", DAMPED | QUICK)["run_id"]
    folder, expected = lab.export(run_id, tmp_path / "sent")["path"], lab.evaluate(run_id)
    ran.unlink()
    monkeypatch.setenv("GEOLIP_HOME", str(new_home()))
    monkeypatch.chdir(tmp_path)
    refusal = geolip("evaluate", folder, status=2).stderr
    assert "kit/signs.py, kit/tools.py, mine.py" in refusal and not ran.exists()
    shown = Path(re.search(r"Read it in (\S+)\. ", refusal)[1])
    assert (shown / "mine.py").read_text() == (project / "mine.py").read_text()
    found = json.loads(geolip("evaluate", folder, "--trust-code", "--json").stdout)
    assert found["metrics"] == expected["metrics"]
    assert ran.exists() and lab.evaluate(folder) == found


def test_a_config_file_cannot_bring_code_of_its_own(home, project):
    code = "raise SystemExit('it ran')"
    settings = {"extends": "smoke", "task": "theirs:Task", "code": {"theirs.py": code}}
    (project / "sent.yaml").write_text(json.dumps(settings))
    with pytest.raises(lab.UserError, match=r"has not been run: theirs\.py"):
        lab.train("sent.yaml")
    with pytest.raises(lab.UserError, match="code"):
        load_config("smoke", {"code": {"../outside.py": code}})


def test_a_worker_needs_neither_the_files_nor_the_store(home, project, new_home, monkeypatch):
    sent = pickle.dumps(load_config("smoke", DAMPED, {"options.damping": 0.1}))
    shutil.rmtree(project / "kit"), (project / "mine.py").unlink()
    monkeypatch.setenv("GEOLIP_HOME", str(new_home()))
    assert override(pickle.loads(sent), {}).options.damping == 0.1


def test_a_file_that_a_users_module_leaves_open_is_written(geolip, project):
    source = "notes = open('notes.txt', 'w')\nnotes.write('kept')\ndef unused(): pass\n"
    Path("noting.py").write_text(source)
    geolip("train", "smoke", "task=noting:Absent", status=2)
    assert Path("notes.txt").read_text() == "kept"


def test_too_much_code_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_CHARACTERS", 100)
    with pytest.raises(lab.UserError, match=r"largest file is mine\.py"):
        load_config("smoke", DAMPED)


TORCHS = """
from torch.utils.data import DataLoader, TensorDataset


class Torchs(Largest):
    @staticmethod
    def load(config, cache, like):
        digits = torch.randint(10, (100, 6), generator=torch.Generator().manual_seed(0))
        rows = [{"digits": each, "label": each.max()} for each in digits]
        whole = torch.utils.data.Subset(rows, range(100))
        return %s
"""


@pytest.mark.parametrize(
    ("loaded", "sizes"),
    [
        ("whole", [65, 15, 20]),
        ("DataLoader(whole, 7, shuffle=True)", [65, 15, 20]),
        ("{'train': whole, 'test': torch.utils.data.Subset(rows, range(5))}", [81, 14, 5]),
        ("Dataset(whole, None, None, {'classes': list('0123456789')})", [65, 15, 20]),
        ("DataLoader(whole, sampler=range(5))", "chooses its own rows"),
        ("rows", "gave a list. It should give"),
        ("torch.utils.data.Subset(['a', 'b'], [0, 1])", "each a dict or a pair of tensors"),
    ],
)
def test_a_task_may_load_torchs_own_data(home, project, loaded, sizes):
    (project / "torchs.py").write_text(SOURCE.read_text() + TORCHS % loaded)
    config = load_config("smoke", {"task": "torchs:Torchs"})
    if isinstance(sizes, str):
        with pytest.raises(lab.UserError, match=sizes):
            Setup.load(config)
        return
    data, again = (Setup.load(config).data for _ in range(2))
    assert [len(split) for split in data.splits.values()] == sizes
    assert data.fingerprint() == again.fingerprint()
    assert torch.equal(data.val.tensors["digits"].amax(1), data.val.labels())
    assert next(Trainer(config, data).epochs()).metrics["val/loss"] > 0


@pytest.mark.slow
def test_a_sweep_of_a_part_keeps_to_its_code_and_travels_with_it(
    store, ray_running, project, new_home, monkeypatch, capsys
):
    space = {"model.parts.compose": [None, "mine:Damped"], "options.damping": [0.1, 1.0]}
    space["options.damping"] = {
        "choices": [0.1, 2.0],
        "when": {"model.parts.compose": "mine:Damped"},
    }
    settings = {"sweep.space": space, "sweep.sampler": "grid", "sweep.pruner": "none"}
    sweep = lab.sweep("smoke", settings | QUICK)
    losses = {lab.evaluate(trial["run_id"])["metrics"]["test/loss"] for trial in sweep["trials"]}
    assert len(losses) == len(sweep["trials"]) == 3
    assert "mine:Damped" in Path(lab.report("smoke")["path"]).read_text()

    edit()
    with pytest.raises(lab.UserError, match=r"(?s)kit/signs\.py is not the same.*--from smoke"):
        lab.sweep("smoke", settings | QUICK)
    assert lab.sweep("smoke", settings | QUICK, name="next", from_="smoke", trials=1)["best"]

    archive = lab.export("smoke", project.parent / "sent.zip")["path"]
    monkeypatch.setenv("GEOLIP_HOME", str(new_home()))
    monkeypatch.chdir(project.parent)
    lab.import_(archive)
    assert "has not been run: kit/signs.py" in capsys.readouterr().err
    [own, *_] = lab.runs("smoke").drop_nulls("model.parts.compose")["run_id"]
    with pytest.raises(lab.UserError, match="--trust-code"):
        lab.promote(own, "m")
    lab.import_(archive, trust_code=True)
    assert lab.promote(own, "m")["metrics"]["test/loss"] in losses
