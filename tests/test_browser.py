"""The link that a sweep prints opens its charts in the UI that `geolip ui` serves."""

import json
import re
from contextlib import contextmanager, suppress

import psutil
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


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
            wait_for(lambda: f"127.0.0.1:{port}" in log.read_text() or ui.poll() is not None)
            assert ui.poll() is None, log.read_text()
            yield ui
        finally:
            ui.terminate()
            ui.communicate(timeout=60)

    return serve


def test_the_printed_link_shows_every_trial_and_its_curves(page, geolip, serving):
    [link] = re.findall(r"http://\S+", geolip("sweep", "smoke").stdout)
    leaderboard = json.loads(geolip("runs", "smoke", "--json").stdout)["runs"]
    trials = {f"smoke-{trial['number']}": trial for trial in leaderboard}
    assert len({trial["value"] for trial in leaderboard}) > 1, "any order would pass"

    with serving():
        page.goto(link)
        rows = page.get_by_role("grid").get_by_role("link")
        expect(rows).to_have_count(len(trials), timeout=60_000)
        names = rows.all_inner_texts()
        assert sorted(names) == sorted(trials)
        # Scores and not names, since the UI puts the newest of equal scores first.
        assert [trials[name]["value"] for name in names] == [t["value"] for t in leaderboard]

        for metric in ("best/accuracy", "best/loss"):
            title = page.get_by_role("heading", name=metric, exact=True)
            chart = page.get_by_test_id("experiment-view-compare-runs-card").filter(has=title)
            chart.scroll_into_view_if_needed()
            for name in trials:
                expect(chart).to_contain_text(f"{name} ({metric})", timeout=60_000)
            points = chart.locator(".scatterlayer .point")
            expect(points).to_have_count(sum(t["epochs"] for t in leaderboard), timeout=60_000)
            expect(points.first).to_be_visible()


def test_the_ui_listens_on_loopback_only_and_is_gone_after_sigterm(serving, port, wait_for):
    with serving() as ui:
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
