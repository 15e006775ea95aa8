"""Playing a dream in headless Chromium."""

import asyncio
import contextlib
import re
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import cv2
import gymnasium as gym
import numpy as np
import pytest
from playwright.sync_api import expect

import dreamray
from dreamray.config.resolve import inspect_env
from dreamray.envs.config import EnvConfig
from dreamray.tools.play.painter import Painter
from dreamray.tools.play.server import serve

from browsing import HOSTILE, brightness, chromium, needs_chromium, visit
from helpers import BARELY, TOYS, is_alive, start_cli, toy, train_tiny, wait_until

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextlib.contextmanager
def playing(run, *words):
    server = start_cli("play", run, "--no-browser", *words)
    try:
        yield next(line for line in server.stderr if "http://" in line).split()[-1]
    finally:
        children = server.children(recursive=True)
        server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=30)[1]
        wait_until(lambda: not any(map(is_alive, children)), seconds=10)


@pytest.fixture(scope="module")
def beacon(beacon_run):
    with playing(beacon_run.folder) as address:
        yield address


@pytest.fixture(scope="module")
def cartpole(cartpole_run):
    with playing(cartpole_run.folder) as address:
        yield address


@contextlib.contextmanager
def opened(browser, address, **options):
    with visit(browser, address, **options) as page:
        expect(page.locator("#status")).to_contain_text("Step 0. Paused")
        yield page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def first_episode(page):
    """Its returns, in the dream and perhaps in the real env."""
    return list(map(float, re.findall(r"return (\S+)", page.locator("#episodes li[value='1']").inner_text())))


def step_of(page):
    return int(re.search(r"Step (\d+)", page.inner_text("#status"))[1])


def points(page, trace, shape):
    figure = page.locator("#traces figure", has=page.get_by_text(trace, exact=True))
    return np.array([pair.split(",") for pair in figure.locator(shape).get_attribute("points").split()], float)


def test_the_agent_takes_over_and_wins_in_its_dream(browser, beacon):
    with opened(browser, beacon) as page:
        page.click("#agent")
        assert first_episode(page)[0] > 8.5  # Beacon pays 1 on each of 10 steps for naming the lit side


def test_keys_and_the_mouse_decide_what_happens_in_the_real_env_too(browser, beacon):
    scores = {}
    for way in ("ArrowLeft", "ArrowRight", "mouse"):
        with opened(browser, beacon, width=360) as page:
            press(page, "b")
            expect(page.locator("#real img")).to_be_visible()
            page.click("#resets")  # to an episode in which the sides are not equally often lit
            page.click("#actions button >> nth=1") if way == "mouse" else page.keyboard.down(way)
            scores[way] = first_episode(page)[1]
    assert scores["ArrowLeft"] + scores["ArrowRight"] == 10 and scores["mouse"] == scores["ArrowRight"] != 5


def test_the_agent_is_said_to_see_only_the_dream_and_can_be_shown_the_real_env(browser, beacon):
    scores = []
    for keys, told in [("g", "sees only the dream"), ("vg", "sees the real env")]:
        with opened(browser, beacon) as page:
            press(page, "b")
            expect(page.locator("#real img")).to_be_visible()
            press(page, *keys)
            expect(page.locator("#status")).to_contain_text(told)
            scores.append(first_episode(page)[1])
    assert scores[0] < 9 and scores[1] == 10


def test_the_first_screen_says_what_this_is_and_has_all_controls_in_either_theme(browser, cartpole):
    shades = []
    for theme in ("light", "dark"):
        with opened(browser, cartpole, color_scheme=theme) as page:
            expect(page.locator("header")).to_contain_text("a learned model of the env")
            boxes = [control.bounding_box() for control in page.locator("button:visible, input").all()]
            assert len(boxes) == 9 and max(box["y"] + box["height"] for box in boxes) < 650
            assert all(button.locator("kbd").count() for button in page.locator("button").all())
            shades.append(brightness(page))
    assert shades[0] > 200 > 50 > shades[1]


def test_traces_have_names_scales_and_bands_and_the_env_draws_the_dream(browser, cartpole):
    with opened(browser, cartpole) as page:
        drawn = page.get_attribute("#dream img", "src")
        press(page, "n", "ArrowRight", "ArrowLeft")
        expect(page.locator("#status")).to_contain_text("Step 3. Paused")
        names = page.locator("#traces figcaption span:first-child").all_inner_texts()
        assert names[2:] == ["pole angle", "pole angular velocity", "reward", "action"]
        assert page.locator("#traces figure").last.locator("text").all_text_contents()[:3] == ["1", "0", "step 1"]
        assert points(page, "action", ".dream")[:, 1].tolist() == [1, 0, 1]
        assert len(points(page, "pole angle", ".dream")) == 4 and len(points(page, "reward", ".dream")) == 3
        widths = np.subtract(*(band := points(page, "pole angle", "polygon")[:, 1].reshape(2, -1))[[0, 1], [3, 0]])
        assert widths > 0 and band[0, 0] == band[1, -1]
        assert page.get_attribute("#dream img", "src") != drawn


def test_a_quick_env_leaves_time_to_react_and_an_ending_stays_with_its_cause(browser, cartpole):
    with opened(browser, cartpole) as page:
        began = time.monotonic()
        press(page, "ArrowRight")
        wait_until(lambda: step_of(page) >= 4)
        assert time.monotonic() - began > 0.5
        press(page, *"+++++")
        expect(page.locator("#speed ~ output")).to_have_text("160")
        expect(page.locator("#episodes li")).to_have_count(2)
        cause = r"return [\d.]+ in \d+ steps; the (model gave this step a chance of|model was sure|time limit)"
        expect(page.locator("#episodes li[value='1']")).to_contain_text(re.compile(cause))


def test_every_control_works_by_tab_and_keys(browser, cartpole):
    with opened(browser, cartpole) as page:
        press(page, "Tab", "Tab", "Enter", "Space")
        expect(page.locator("#status")).to_contain_text("Step 2. Paused")
        press(page, "Tab", "Enter")
        expect(page.locator("#status")).to_contain_text("Step 0. Paused")
        press(page, "Tab", "Tab", "Tab", "End", "Tab", "Home")
        assert page.locator("aside output").all_inner_texts() == ["256", "0"]
        press(page, "Tab", "Tab", "Enter")
        expect(page.locator("#actions [aria-pressed=true]")).to_contain_text("right")
        assert step_of(page) == 1


def test_sliders_are_named_return_to_rest_and_leave_the_keys_working(browser, tmp_path):
    pytest.importorskip("Box2D")
    run = train_tiny("CarRacing-v3", tmp_path, *BARELY, "env.max_steps=30")
    with playing(run.folder) as address, opened(browser, address) as page:
        values, gas = page.locator("#actions output"), page.get_by_label("gas", exact=True)
        assert page.locator("#actions span").all_inner_texts() == ["steering", "gas", "brake"]
        assert values.all_inner_texts() == ["0", "0", "0"]
        gas.hover()
        page.mouse.down()
        expect(values.nth(1)).to_have_text("0.5")
        page.mouse.up()
        expect(values.nth(1)).to_have_text("0")
        page.keyboard.down("ArrowLeft")
        expect(values).to_have_text(["-1", "0", "0"])


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ("raise", "the gearbox jammed"),
        pytest.param("die", "has crashed", marks=pytest.mark.slow),
        ("native_hang", "gave no answer"),
    ],
)
def test_a_real_env_that_fails_gets_a_line_and_the_dream_goes_on(browser, tmp_path, fault, line):
    kwargs = {"fault": fault, "after": str(tmp_path / "now")}
    run = train_tiny(toy("Faulty"), tmp_path / "run", *BARELY, env={"kwargs": kwargs})
    with playing(run.folder) as address, opened(browser, address) as page:
        (tmp_path / "now").touch()
        press(page, "b")
        expect(page.locator("#real")).to_be_visible()
        press(page, "g")
        expect(page.locator("#problem")).to_contain_text(line)
        expect(page.locator("#beside")).to_have_attribute("aria-pressed", "false")
        ended = page.locator("#episodes li").count()
        expect(page.locator("#episodes li")).not_to_have_count(ended)
        (tmp_path / "now").unlink()
        press(page, "b")
        expect(page.locator("#real")).to_be_visible()


def test_an_old_address_is_told_the_way_back_in(browser, cartpole):
    page = browser.new_page()
    assert page.goto(f"{cartpole.rsplit('/', 2)[0]}/an-earlier-secret/").status == 404
    assert "printed in your terminal" in page.inner_text("body") and cartpole.split("/")[-2] not in page.content()
    page.goto(cartpole)
    expect(page.locator("#status")).to_contain_text("Step 0")
    with opened(browser, cartpole):
        expect(page.locator("#status")).to_have_text("Stopped.")
        expect(page.locator("#problem")).to_contain_text("prints a new address")
    page.close()


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "FrozenLake-v1"])
def test_an_env_draws_an_observation_as_it_would_its_own_state(env_id):
    env, config = gym.make(env_id, render_mode="rgb_array"), EnvConfig(id=env_id)
    env.reset(seed=1)
    first, obs = env.render(), [env.step(np.ones(env.action_space.shape, int)[()])[0] for _ in range(8)][-1]
    paint = Painter(config, inspect_env(config).spec)
    drawn = paint(np.ravel(obs))
    scale = len(drawn[0]) / len(first[0])
    shrunk = (cv2.resize(f, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for f in (env.render(), first))
    errors = [abs(frame / 1 - drawn).mean() for frame in shrunk]
    assert errors[0] < errors[1] / 2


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


def test_presses_that_arrive_together_each_take_a_step_with_their_own_keys(cartpole):
    async def actions():
        origin = {"Origin": cartpole.rsplit("/", 2)[0]}
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{cartpole}socket", headers=origin) as page:
            for steps, held in enumerate([[], ["ArrowRight"], ["ArrowLeft"]], 1):
                await page.send_json({"steps": steps, "held": held, "speed": 5})
                await page.send_json({"steps": steps, "speed": 5})
            frames = [await page.receive_json(timeout=30) for _ in range(5)]
        return [frame["action"]["values"] for frame in frames[2:]]

    assert ThreadPoolExecutor().submit(asyncio.run, actions()).result() == [[0], [1], [0]]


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
    with playing(run.folder) as address, opened(browser, address) as page:
        expect(page.locator("h1")).to_have_text(source)
        expect(page.locator("#traces span").first).to_have_text(f"{HOSTILE}[0]")
        ends = []
        for temperature in ("0", "0", "2"):
            page.reload()
            expect(page.locator("#status")).to_contain_text("Step 0. Paused")
            page.fill("#temperature", temperature)
            press(page, "n", "n", "n")
            expect(page.locator("#status")).to_contain_text("Step 3")
            ends.append(points(page, f"{HOSTILE}[0]", ".dream").tolist())
        assert ends[0] == ends[1] != ends[2]
