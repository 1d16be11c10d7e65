"""A real browser, for pages that the lab serves or writes."""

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
