"""Both pages in headless Chromium."""

import asyncio
import contextlib
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from playwright.sync_api import expect, sync_playwright

import dreamray
from dreamray.tools.play.server import serve

from helpers import BARELY, TOYS, start_cli, train_tiny, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
HOSTILE = "<img src=x onerror=alert(1)>$x^{"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def visit(browser, address, width=1000):
    page, complaints, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda connection: requests.append(connection.url.replace("ws:", "http:")))
    page.goto(address)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()
    assert not complaints and all(url.startswith((address, "data:")) for url in requests)


@contextlib.contextmanager
def playing(run):
    server = start_cli("play", run, "--no-browser")
    try:
        yield next(line for line in server.stderr if "http://" in line).split()[-1]
    finally:
        server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=30)[1]


@pytest.fixture(scope="module")
def beacon(beacon_run):
    with playing(beacon_run.folder) as address:
        yield address


def watch(page):
    """Keeps what the page shows at the first episode's end, since the next one soon begins."""
    expect(page.locator("#status")).to_contain_text("Step 0. Paused")
    page.evaluate(
        """() => new MutationObserver(() => {
          if (!document.querySelector("#dream .ending").textContent) return;
          const scores = [...document.querySelectorAll(".score")].map((each) => +each.textContent.split(" ")[1]);
          window.end ??= { scores, trace: document.querySelector("canvas")?.toDataURL() };
        }).observe(document.body, { subtree: true, childList: true })"""
    )


def first_end(page):
    wait_until(lambda: page.evaluate("window.end"), seconds=30)
    return page.evaluate("window.end")


def test_the_agent_takes_over_and_wins_in_its_dream(browser, beacon):
    with visit(browser, beacon) as page:
        expect(page.locator("#dream img")).to_be_visible()
        watch(page)
        page.click("#agent")
        assert first_end(page)["scores"][0] > 8.5  # Beacon pays 1 on each of 10 steps for naming the lit side


def test_keys_and_the_mouse_decide_what_happens_in_the_real_env_too(browser, beacon):
    scores = {}
    for way in ("ArrowLeft", "ArrowRight", "mouse"):
        with visit(browser, beacon, width=360) as page:
            expect(page.locator("#dream img")).to_be_visible()
            watch(page)
            page.keyboard.press("b")
            expect(page.locator("#real img")).to_be_visible()
            page.click("#resets")  # to an episode in which the sides are not equally often lit
            page.click("#actions button >> nth=1") if way == "mouse" else page.keyboard.down(way)
            scores[way] = first_end(page)["scores"][1]
    assert scores["ArrowLeft"] + scores["ArrowRight"] == 10 and scores["mouse"] == scores["ArrowRight"] != 5


def test_another_site_cannot_drive_it(beacon):
    async def statuses():
        origin, found = beacon.rsplit("/", 2)[0], []
        async with aiohttp.ClientSession() as client:
            for address, headers in [
                (f"{beacon}socket", {"Origin": origin}),
                (f"{beacon}socket", {"Origin": "http://other.example"}),
                (f"{beacon}socket", {"Origin": "http://other.example", "Host": "other.example"}),
                (f"{origin}/guess/socket", {"Origin": origin}),
            ]:
                try:
                    async with client.ws_connect(address, headers=headers) as connection:
                        found.append("hello" in await connection.receive_json())
                except aiohttp.WSServerHandshakeError as error:
                    found.append(error.status)
        return found

    assert beacon.startswith("http://127.0.0.1:")
    assert ThreadPoolExecutor().submit(asyncio.run, statuses()).result() == [True, 403, 403, 404]


def test_a_port_in_use_is_named(beacon_run):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(dreamray.InputError, match="another --port"):
        serve(beacon_run, taken.getsockname()[1])


def test_names_stay_text_and_vectors_are_traced_at_any_temperature(browser, tmp_path):
    (folder := tmp_path / HOSTILE).mkdir()
    shutil.copy(TOYS, folder / "envs.py")
    source, named = f"{folder}/envs.py:Named", {"kwargs": {"name": HOSTILE}, "labels": [HOSTILE]}
    run = train_tiny(source, tmp_path / "run", *BARELY, "collect.steps=200", "report=true", env=named)
    with visit(browser, (run.folder / "report.html").as_uri(), width=360) as page:
        assert page.inner_text("h1") == source and page.get_by_text(HOSTILE).count() > 2
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")
    with playing(run.folder) as address, visit(browser, address) as page:
        expect(page.locator("h1")).to_have_text(source)
        expect(page.locator("#traces span").first).to_have_text(f"{HOSTILE}[0]")
        ends = []
        for temperature in ("0", "0", "2"):
            page.reload()
            expect(page.locator("canvas")).to_have_count(2)
            watch(page)
            page.fill("#temperature", temperature)
            page.keyboard.press("g")
            ends.append(first_end(page)["trace"])
        assert ends[0] == ends[1] != ends[2]
        page.keyboard.press("Space")
        page.keyboard.press("r")
        expect(page.locator("#status")).to_contain_text("Step 0")
