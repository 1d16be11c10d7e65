"""A real browser, for pages that the lab serves or writes, and data that several tests share."""

import random
import shutil
from urllib.parse import urlsplit

import pytest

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
