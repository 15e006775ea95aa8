"""Pages in headless Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
HOSTILE = "<img src=x onerror=alert(1)>$x^{"


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def visit(browser, address, width=1366, **options):
    page, complaints, requests = browser.new_page(viewport={"width": width, "height": 650}, **options), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda connection: requests.append(connection.url.replace("ws:", "http:")))
    page.goto(address)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
    assert not complaints and all(url.startswith((address, "data:")) for url in requests)


def brightness(page):
    return page.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
