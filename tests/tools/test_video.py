import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence
from playwright.sync_api import sync_playwright

from dreamray.core.errors import InputError
from dreamray.tools.video import _frames, _write_gif, _write_mp4

from toy_envs import Counting


class Brightening(Counting):
    """Draws the number of its step as a grey, always into the same buffer."""

    def __init__(self, length, size=(33, 31), draws_its_end=True):
        super().__init__(length)
        self.screen, self.draws_its_end = np.zeros((*size, 3), np.uint8), draws_its_end

    def render(self):
        assert self.draws_its_end or self.t < self.length
        self.screen[:] = self.t
        return self.screen


def frames(env, step_limit=1000):
    return _frames(SimpleNamespace(act=lambda obs: 0), env, 0, step_limit)


def test_every_frame_is_its_own_and_the_last_is_there_if_the_env_draws_it():
    assert [frame.max() for frame in list(frames(Brightening(3)))] == [0, 1, 2, 3]
    assert [frame.max() for frame in list(frames(Brightening(9), step_limit=3))] == [0, 1, 2, 3]
    assert [frame.max() for frame in list(frames(Brightening(3, draws_its_end=False)))] == [0, 1, 2]


def test_an_env_that_cannot_draw_is_refused_with_its_error():
    with pytest.raises(InputError, match=r"AssertionError.*leave out --video"):
        next(frames(Brightening(0, draws_its_end=False)))


def test_colours_from_0_to_1_are_scaled():
    env = Counting()
    env.render = lambda: np.full((4, 4, 3), 0.2)
    assert next(frames(env)).tolist() == np.full((4, 4, 3), 51).tolist()


@pytest.mark.parametrize("fps", [2, 15, 30, 35, 50, 60, 125, 500])
def test_a_gif_plays_at_real_speed(tmp_path, fps):
    _write_gif(tmp_path / "film.gif", frames(Brightening(249)), fps)
    with Image.open(tmp_path / "film.gif") as film:
        shown = [(each.convert("L").getpixel((0, 0)), each.info["duration"]) for each in ImageSequence.Iterator(film)]
    steps, delays = np.transpose(shown)
    assert delays.min() >= 20 and abs(delays.sum() - 250_000 / fps) <= 20
    # Each frame but the last, which takes the place of the one before it, appears when its step was played.
    np.testing.assert_allclose(np.cumsum(delays)[:-2], steps[1:-1] * 1000 / fps, atol=5.001)
    assert (steps[0], steps[-1]) == (0, 249) and (len(steps) == 250) == (fps <= 50)


def test_an_mp4_of_odd_size_loses_nothing_and_is_written_in_silence(tmp_path, capfd):
    _write_mp4(tmp_path / "film.mp4", frames(Brightening(39)), 20)
    assert capfd.readouterr() == ("", "")
    film = cv2.VideoCapture(str(tmp_path / "film.mp4"))
    assert film.get(cv2.CAP_PROP_FRAME_COUNT) == 40 and film.read()[1].shape == (34, 32, 3)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_plays_the_mp4_to_its_end(tmp_path):
    _write_mp4(tmp_path / "film.mp4", frames(Brightening(24)), 50)
    (tmp_path / "page.html").write_text('<video src="film.mp4" muted></video>')
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        video = page.locator("video")
        video.evaluate("video => video.play()")
        page.wait_for_function("document.querySelector('video').ended")
        assert video.evaluate("video => [video.duration, video.videoWidth]") == [0.5, 32]
        assert video.evaluate("video => video.getVideoPlaybackQuality().totalVideoFrames") == 25
