"""The UI that `geolip ui` serves, in a real browser."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

import geolip_lab as lab
from geolip_experiments.tracking import tags
from geolip_experiments.tracking.links import route

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

SEVEN = Path(__file__).parents[1] / "docs/images/seven.png"
ASSISTANT_SHOWN = "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"  # or its panel hides columns
PLAIN_MLFLOW = """
import mlflow, pandas, pathlib, sys
images = pandas.DataFrame({"image": [pathlib.Path(sys.argv[1]).read_bytes()]})
print(mlflow.pyfunc.load_model("models:/copied@live").predict(images)["label"][0])
"""


@pytest.fixture
def port(free_port):
    return free_port()


@pytest.fixture
def serving(geolip, home, port, monkeypatch, tmp_path, wait_for):
    """Runs `geolip ui` for the length of a block, from when it says that it is ready."""
    monkeypatch.setenv("MLFLOW_PORT", str(port))

    @contextmanager
    def serve():
        log = tmp_path / "ui.log"
        with log.open("w") as file:
            ui = geolip.start("ui", stderr=file)
        try:
            wait_for(
                lambda: f"running on 127.0.0.1:{port}" in log.read_text() or ui.poll() is not None
            )
            assert ui.poll() is None, log.read_text()
            yield ui, log.read_text()
        finally:
            ui.terminate()
            ui.communicate(timeout=60)

    return serve


def test_a_sweep_is_compared_registered_and_promoted_in_the_ui(page, geolip, serving, store):
    diverging = "sweep.start=[{train.lr: 1e30}]"
    settings = ("train.epochs=3", "sweep.pruner=asha", "sweep.parallel=1", diverging, "--trials", 6)
    [link] = re.findall(r"http://\S+", geolip("sweep", "smoke", *settings).stdout)
    leaderboard = lab.runs("smoke").to_dicts()
    trials = {f"smoke-{trial['number']}": trial for trial in leaderboard}
    winner, home = f"smoke-{leaderboard[0]['number']}", link.partition("#")[0]
    assert len({trial["value"] for trial in leaderboard}) > 2, "any order would pass"

    def open_version(name):
        page.goto("about:blank")
        page.goto(f"{home}#/models/{name}/versions/1")
        expect(page.get_by_role("button", name="Promote model")).to_be_visible()

    def create_model(button, confirm, name):
        page.get_by_role("button", name=button).click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("combobox").click()
        page.get_by_text("Create New Model").last.click()
        dialog.get_by_role("textbox").fill(name)
        dialog.get_by_role("button", name=confirm, exact=True).click()
        expect(dialog).to_be_hidden()

    page.add_init_script(f"localStorage.setItem('{ASSISTANT_SHOWN}', 'true')")
    with serving() as (_, printed):
        assert link in printed
        page.goto(re.search(r"All runs of geolip: (\S+)", printed)[1])
        expect(page.get_by_role("link", name="smoke", exact=True)).to_be_visible()

        page.goto("about:blank")
        page.goto(link)
        grid = page.get_by_role("grid")
        rows = grid.get_by_role("link")
        expect(rows).to_have_count(len(trials))
        # Scores and not names, since the UI puts the newest of equal scores first.
        scores = [trials[name]["value"] for name in rows.all_inner_texts()]
        assert scores == [trial["value"] for trial in leaderboard]
        for text in ("best/accuracy", "model.n_anchors", "winner", "pruned: behind", "failed: Div"):
            expect(grid).to_contain_text(text)
        page.goto(f"{page.url}&compareRunsMode=CHART")
        sections = re.compile(r"best\s*\(\d.*val\s*\(\d.*geometry\s*\(\d", re.DOTALL)
        expect(page.get_by_role("main")).to_contain_text(sections)

        page.goto(home + route(store.find("smoke")))
        to_winner = page.get_by_role("link", name=f"Trial {trials[winner]['number']}")
        page.goto(home + to_winner.get_attribute("href"))
        expect(page.get_by_role("button", name="digits")).to_be_visible()
        page.locator("a[href*='/models/m-']").first.click()
        create_model("Register model", "Register", "registered")
        open_version("registered")
        create_model("Promote model", "Promote", "copied")
        open_version("copied")
        aliases = page.get_by_text("Aliases", exact=True).first
        aliases.locator("xpath=following::button[1]").click()
        page.get_by_role("dialog").get_by_role("combobox").fill("live")
        page.keyboard.press("Enter")
        page.get_by_role("dialog").get_by_role("heading").click()
        page.get_by_role("button", name="Save aliases").click()
        expect(page.get_by_role("dialog")).to_be_hidden()

        lab.promote("smoke", "described")
        open_version("described")
        expect(page.get_by_role("cell", name="linear on the pixels")).to_be_visible()

    (expected,) = lab.predict(winner, [SEVEN])["predictions"]
    for model in ("models:/registered/1", "models:/copied@live"):
        assert lab.predict(model, [SEVEN])["predictions"] == [expected]
    environment = os.environ | {"MLFLOW_TRACKING_URI": store.uri}
    label = subprocess.check_output([sys.executable, "-c", PLAIN_MLFLOW, SEVEN], env=environment)
    assert label.decode().strip() == expected["label"]


def test_what_is_deleted_restored_and_renamed_in_the_ui_holds(
    page, serving, store, ray_running, wait_for
):
    settings = {"data.limit": 200, "train.epochs": 3, "sweep.pruner": "asha"}
    sweep = lab.sweep("smoke", settings | {"sweep.confirm_top": 0}, trials=7)
    board = lab.runs("smoke").to_dicts()
    lab.add("smoke", {"train.lr": 1e-5})
    lab.sweep(sweep["run_id"])
    winner, second = lab.runs("smoke").filter(state="COMPLETE")["run_id"][:2]
    pruned = next(trial for trial in board if trial["state"] == "PRUNED")

    def visit(run_id):
        page.goto("about:blank")
        page.goto(home + route(store.client.get_run(run_id)))

    def act(run_id, action, name=None):
        visit(run_id)
        page.get_by_test_id("overflow-menu-trigger").click()
        page.get_by_role("menuitem", name=action).click()
        if name:
            page.get_by_role("dialog").get_by_role("textbox").fill(name)
        page.get_by_role("dialog").get_by_role("button", name="Save" if name else action).click()
        expect(page.get_by_role("dialog")).to_be_hidden()

    def expect_winner(run_id):
        """With no command of ours in between."""
        own = lambda: store.client.get_run(sweep["run_id"]).data.tags  # noqa: E731
        number = store.client.get_run(run_id).data.tags["geolip.trial"]
        wait_for(lambda: f"Trial {number} wins" in own()["mlflow.note.content"], seconds=60)
        visit(sweep["run_id"])
        expect(page.get_by_role("main")).to_contain_text(f"Trial {number} wins")
        assert [r.info.run_id for r in store.search({tags.OUTCOME: "winner"})] == [run_id]
        assert lab.promote(sweep["run_id"], "m", force=True)["run_id"] == run_id

    page.add_init_script(f"localStorage.setItem('{ASSISTANT_SHOWN}', 'true')")
    with serving() as (_, printed):
        home = re.search(r"http://[^#]+", printed)[0]
        visit(pruned["run_id"])
        expect(page.get_by_role("main")).to_contain_text("This run is pruned")

        act(winner, "Delete")
        expect_winner(second)
        experiment = store.find("smoke").info.experiment_id
        page.goto("about:blank")
        page.goto(
            f"{home}#/experiments/{experiment}/runs?workflowType=machine_learning&lifecycleFilter=Deleted"
        )
        page.get_by_role("grid").get_by_role("checkbox").last.check()
        page.get_by_role("button", name="Restore").click()
        page.get_by_role("dialog").get_by_role("button", name="Restore").click()
        expect_winner(winner)

        act(second, "Rename", "my favourite")
        act(sweep["run_id"], "Rename", "better name")
    assert lab.promote("my favourite", "other")["run_id"] == second
    resumed = lab.sweep("better name", trials=9)
    assert (resumed["run_id"], len(resumed["trials"])) == (sweep["run_id"], 9)


def test_the_ui_listens_on_loopback_only_and_is_gone_after_sigterm(serving, port, wait_for):
    with serving() as (ui, _):
        family = [psutil.Process(ui.pid), *psutil.Process(ui.pid).children(recursive=True)]
        assert listeners(family) == {("127.0.0.1", port)}
        ui.terminate()
        assert ui.wait(timeout=60) == 0
    wait_for(lambda: not any(map(alive, family)), seconds=20)


def listeners(processes):
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            found |= {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
    return found


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
