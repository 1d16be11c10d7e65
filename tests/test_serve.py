"""`geolip serve`, over real sockets and in a real browser."""

import base64
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import polars as pl
import pytest
import requests

import geolip_lab as lab

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SEVEN, TICKETS = ROOT / "docs/images/seven.png", ROOT / "docs/data/tickets.csv"
TOKEN = "a-token-of-some-length"
# The command, which is stopped at its first attempt to reach or look up anything.
WATCHED = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("contacted", arguments, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(watch)
from geolip_lab.cli import main
main()
"""


@pytest.fixture(scope="module")
def servers(new_home, tmp_path_factory):
    rows = tmp_path_factory.mktemp("served") / "rows.csv"
    sizes = [n * 37 % 101 / 4 for n in range(200)]
    frame = {
        "<i>size</i>": sizes,
        "city": ["Oslo", "Rome"] * 100,
        "target": [3 * s + 1 for s in sizes],
    }
    pl.DataFrame(frame).write_csv(rows)
    trainings = {
        "text": ("readout", {"data.source": TICKETS}),
        "image": ("smoke", {"predictor": "linear"}),
        "table": ("table", {"data.source": rows, "predictor": "boosting"}),
    }
    started = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOLIP_HOME", str(new_home()))
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        try:
            for name, training in trainings.items():
                run_id, token = (
                    lab.train(*training)["run_id"],
                    ["--token", TOKEN] * (name == "image"),
                )
                command = [sys.executable, "-c", WATCHED, "serve", run_id, "--port", "0", *token]
                started[name] = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), run_id
            yield {
                name: (re.search(r"http://\S+\d", process.stderr.readline())[0], lab.load(run_id))
                for name, (process, run_id) in started.items()
            }
        finally:
            for process, _ in started.values():
                process.terminate()
    for process, _ in started.values():
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)


def post(url, **request):
    return requests.post(f"{url}/invocations", timeout=120, **request)


def like(predictions):
    return [
        {
            k: pytest.approx(v, abs=1e-5) if k != "top" else v
            for k, v in each.items()
            if k != "input"
        }
        for each in predictions
    ]


def test_two_hundred_clients_at_once_get_what_predict_gives(servers):
    url, model = servers["text"]
    texts, together = pl.read_csv(TICKETS)["text"].to_list()[:200], Barrier(200)

    def ask(text):
        together.wait()
        return post(url, json={"dataframe_records": [{"text": text}]}).json()["predictions"][0]

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(ask, texts)) == like(model.predict(texts))


def test_each_form_of_mlflows_protocol(servers):
    url, model = servers["table"]
    names, rows = ["<i>size</i>", "city"], [[3.5, "Oslo"], [None, "Rome"]]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    for request in [
        {"json": {"dataframe_records": records}},
        {"json": {"dataframe_split": {"columns": names, "data": rows}}},
        {"json": {"instances": rows}},
        {"json": {"inputs": {names[0]: [3.5, None], "CITY": ["Oslo", "Rome"]}}},
        {
            "data": "city,<i>size</i>\r\nOslo,3.5\n\nRome,\n",
            "headers": {"Content-Type": "text/csv"},
        },
        {"data": "city;<i>size</i>\nOslo;3,5\nRome;\n", "headers": {"Content-Type": "text/csv"}},
    ]:
        assert post(url, **request).json() == {"predictions": like(model.predict(records))}
    assert requests.get(f"{url}/ping").ok and requests.get(f"{url}/health").ok
    schema = requests.get(f"{url}/schema").json()
    assert [(each["name"], each["kind"]) for each in schema["inputs"]] == [
        (names[0], "number"),
        ("city", "category"),
    ]
    url, _ = servers["text"]
    (answer,) = post(url, json={"inputs": [str(TICKETS)], "params": {"top_k": 2}}).json()[
        "predictions"
    ]
    assert len(answer["top"]) == 2


@pytest.mark.parametrize(
    ("server", "body", "status", "cause"),
    [
        ("text", "{", 400, "cannot be read"),
        ("text", "[" * 100_000, 400, "cannot be read"),
        ("text", b"\xff", 400, "cannot be read"),
        ("text", "[]", 400, "dataframe_records"),
        ("text", '{"inputs": 3}', 400, "list of rows"),
        ("text", '{"inputs": [" "]}', 400, "should be some text"),
        ("text", '{"inputs": [7]}', 400, "should be some text"),
        ("text", '{"inputs": [{"other": "a"}]}', 400, "lacks 'text'"),
        ("text", '{"inputs": ["a"], "params": {"top_k": "2"}}', 400, "top_k"),
        ("text", '{"inputs": ["a"], "params": {"k": 2}}', 400, "no params 'k'"),
        ("text", '{"inputs": [' + '"a",' * 10_000 + '"a"]}', 413, "10,000"),
        ("table", '{"instances": [["big", "Oslo"]]}', 400, "'big', not a number"),
        ("table", '{"instances": [[[1], "Oslo"]]}', 400, "not a number"),
        ("table", '{"instances": [[1]]}', 400, "a value for each"),
        ("table", '{"dataframe_split": {"data": [1]}}', 400, "one value for each"),
        ("image", f'{{"inputs": ["{SEVEN}"]}}', 400, "base64"),
        ("image", '{"inputs": [""]}', 400, "image"),
        ("image", '{"inputs": ["AAAA"]}', 400, "not an image"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_request_is_told_its_cause(servers, server, body, status, cause):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
    response = post(servers[server][0], data=body, headers=headers)
    assert response.status_code == status and cause in response.json()["message"]


def test_a_large_request_is_refused_before_it_is_sent(servers):
    with socket.create_connection(
        ("127.0.0.1", int(servers["text"][0].rpartition(":")[2]))
    ) as client:
        client.sendall(
            b"POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: 9000000000\r\n\r\n"
        )
        assert b" 413 " in client.recv(100)
    parts = (b" " * 2**20 for _ in range(17))
    assert (
        post(servers["text"][0], data=parts, headers={"Content-Type": "text/csv"}).status_code
        == 413
    )


def test_who_may_ask(servers, monkeypatch):
    (url, model), request = (
        servers["image"],
        {"inputs": [base64.b64encode(SEVEN.read_bytes()).decode()]},
    )
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert post(url, json=request, headers=headers).status_code == 401
        assert requests.get(f"{url}/schema", headers=headers).status_code == 401
    answer = post(url, json=request, headers={"Authorization": f"Bearer {TOKEN}"}).json()
    assert answer["predictions"] == like(model.predict(SEVEN))
    url, request = servers["text"][0], {"inputs": ["late"]}
    assert post(url, json=request, headers={"Host": "elsewhere.test"}).status_code == 403
    assert post(url, data="text\nlate", headers={"Content-Type": "text/plain"}).status_code == 415
    monkeypatch.delenv("GEOLIP_TOKEN", raising=False)
    with pytest.raises(lab.UserError, match="needs a token"):
        lab.serve(model, host="0.0.0.0")
    with pytest.raises(lab.UserError, match="Cannot listen"):
        lab.serve(model, port=int(url.rpartition(":")[2]))


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page(servers, page, width, tmp_path):
    def predicted(name):
        page.get_by_role("button", name="Predict").click()
        page.wait_for_selector("#prediction:not(:empty)")
        page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page.inner_text("#prediction")

    page.set_viewport_size({"width": width, "height": 700})
    (url, model), text = servers["text"], "My parcel has not arrived <img src=x onerror=alert(1)>"
    page.goto(url)
    page.get_by_label("text").fill(text)
    assert predicted("text") == model.predict([text])[0]["label"]
    assert page.inner_text("#evidence .input") == text and page.locator("img").count() == 0
    assert "parcel" in page.locator("#evidence mark").all_inner_texts()

    url, model = servers["table"]
    page.goto(url)
    page.get_by_label("<i>size</i>").fill("big")
    page.get_by_role("button", name="Predict").click()
    page.get_by_text("is 'big', not a number").wait_for()
    page.get_by_label("<i>size</i>").fill("10")
    assert float(predicted("table")) == pytest.approx(31, abs=3) and "interval" in page.inner_text(
        "#facts"
    )

    url, model = servers["image"]
    page.goto(url)
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Unlock").click()
    page.get_by_label("image").set_input_files(SEVEN)
    assert predicted("image") == model.predict(SEVEN)[0]["label"]
