"""A real browser, a real model server, and data that several tests share."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
import torch

import geolip_lab as lab

LOOPBACK = ("127.0.0.1", "localhost")


@pytest.fixture(scope="module")
def browser():
    """Not kept for longer, since Playwright holds an event loop in this thread."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no `chromium` on PATH")
    from playwright.sync_api import sync_playwright

    exceptions = ", ".join(f"EXCLUDE {host}" for host in LOOPBACK)
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP * ~NOTFOUND, {exceptions}",  # for requests that no page makes
    ]
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A page that reaches files and loopback. Any other request is aborted, and fails the test."""
    outside = []

    def is_outside(url):
        return urlsplit(url).hostname not in (None, *LOOPBACK)

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    context = browser.new_context(viewport={"width": 1600, "height": 900}, service_workers="block")
    context.set_default_timeout(60_000)
    context.route(is_outside, refuse)
    yield context.new_page()
    context.close()
    assert not outside


@pytest.fixture
def messages(tmp_path):
    """A table of texts whose class is told by one word."""
    rng, filler = random.Random(0), ["the", "pond", "tree", "runs", "sleeps", "by", "old", "red"]
    lines = ["text,label"]
    for animal, label in [("cat", "feline"), ("dog", "canine")] * 150:
        words = [animal, *rng.choices(filler, k=rng.randint(1, 6))]
        lines.append(f"{' '.join(rng.sample(words, len(words)))},{label}")
    (path := tmp_path / "messages.csv").write_text("\n".join(lines))
    return path


@pytest.fixture
def bert(tmp_path, home):
    transformers = pytest.importorskip("transformers")
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] the pond tree runs sleeps by old red cat dog tax law"
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    vocabulary = {word: number for number, word in enumerate(words.split())}
    config = transformers.BertConfig(vocab_size=len(vocabulary), intermediate_size=32, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "bert")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "bert")
    return tmp_path / "bert"


@pytest.fixture
def serve(store, free_port, wait_for, tmp_path):
    """Promotes a run or sweep, and serves it with `mlflow models serve`."""

    @contextmanager
    def serving(run):
        lab.promote(run["run_id"], "m")
        port = free_port()
        command = [
            "mlflow",
            "models",
            "serve",
            "-m",
            "models:/m@champion",
            "--env-manager",
            "local",
        ]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | {"MLFLOW_TRACKING_URI": store.uri, "PATH": path},
            cwd=tmp_path,
            start_new_session=True,
        )

        def ready():
            assert server.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(ready)
            url = f"http://127.0.0.1:{port}/invocations"
            yield lambda *records, **params: requests.post(
                url, json={"dataframe_records": records, "params": params}, timeout=120
            )
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    return serving


@pytest.fixture
def compile_latex():
    """Sets the table and the figure that `geolip paper` wrote into a folder."""

    def run(folder):
        if shutil.which("pdflatex") is None:
            pytest.skip("there is no `pdflatex` on PATH")
        (folder / "page.tex").write_text(
            r"\documentclass{article}\usepackage{graphicx}\begin{document}\input{table.tex}"
            r"\noindent\includegraphics[width=\linewidth]{figure.pdf}\end{document}"
        )
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run
