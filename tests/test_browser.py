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
    settings = ("train.epochs=3", "sweep.pruner=asha", diverging, "--trials", 6)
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
