"""The report's page in headless Chromium."""

import base64
import json
import shutil

import pytest

import dreamray
from dreamray.data.store import EpisodeStore
from dreamray.training.folder import RunFolder

from browsing import brightness, chromium, needs_chromium, visit
from helpers import BARELY, BEACON, TOYS, toy, train_tiny

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def reported(browser, run, **options):
    return visit(browser, dreamray.report(run).page.as_uri(), **options)


def chart(page, title):
    return base64.b64decode(page.get_by_alt_text(title).first.get_attribute("src").partition(",")[2]).decode()


def test_three_questions_are_answered_by_the_figures_that_are_shown(browser, tmp_path):
    run = train_tiny("CartPole-v1", tmp_path / "run", "collect.steps=1500", "budget.real_steps=2000")
    with reported(browser, run) as page:
        found, text = json.loads((run.folder / "report.json").read_text()), page.inner_text("main")
        questions = ["How good is the agent?", "Can the model be trusted?", "What should I run next?"]
        assert page.locator("h2").all_inner_texts()[:3] == questions
        assert page.inner_text("#next pre") == found["command"] and "rising" in text
        assert found["dynamics"]["errors"][0] == pytest.approx(found["fitting"]["held_out"], rel=1e-4)
        assert (
            page.locator("dl div", has_text="held out").locator("dd").inner_text()
            == f"{found['dynamics']['errors'][0]:.2g}"
        )
        failed = page.locator("#next tr.best td:first-child").all_inner_texts()
        assert len(page.locator("#next tr").all()) == len(found["verdict"]["checks"]) + 1
        assert len(failed) == sum(check["strength"] >= 1 for check in found["verdict"]["checks"])
        assert (
            0 < found["dynamics"]["endings"] <= sum(e.ending == "terminated" for e in EpisodeStore.open(run.folder)) / 4
        )
        assert not {"V", "M", "C", "z", "h"} & set(text.replace("?", " ").split())


@pytest.mark.slow
def test_an_encoder_with_few_updates_is_named(browser, tmp_path):
    with reported(browser, train_tiny(toy("Beacon"), tmp_path / "run", *BEACON, "codec.updates=2")) as page:
        assert "The encoder" in page.inner_text("#next .answer") and "codec.updates=" in page.inner_text("#next pre")


@pytest.mark.parametrize("env_id", [pytest.param("Taxi-v3", marks=pytest.mark.slow), "CliffWalking-v1"])
def test_an_agent_that_only_waits_out_its_time_gets_no_green_verdict(browser, tmp_path, env_id):
    run = train_tiny(env_id, tmp_path / "run", *BARELY, "collect.steps=600", "env.max_steps=200")
    folder = RunFolder(run.folder)
    progress, tensors = folder.read_checkpoint()
    progress.final_score = progress.final_score.model_copy(update={"return_mean": -200, "return_sem": 0})
    folder.write_checkpoint(progress, tensors)
    with reported(browser, run) as page:
        assert "doing nothing" in page.inner_text(".verdict.poor") and "rounds=" in page.inner_text("#next pre")
        figures = json.loads(folder.figures.read_text())
        assert figures["weak_stage"] == "data" and figures["dynamics"]["errors"][0] < 1e6
        assert (
            ">choice<" in chart(page, "Real and dreamed: obs") and page.get_by_alt_text("Real and dreamed").count() == 1
        )


@pytest.mark.slow
def test_a_gloomy_dream_is_a_warning_and_the_page_follows_the_theme(browser, beacon_run, tmp_path):
    folder = RunFolder(shutil.copytree(beacon_run.folder, tmp_path / "run"))
    with reported(browser, folder.path, color_scheme="light") as page:
        assert page.locator(".verdict.good").count() == 1 and not page.locator(".caution, pre").count()
        assert brightness(page) > 200
    progress, tensors = folder.read_checkpoint()
    progress.rounds[0] = progress.rounds[0].model_copy(update={"dream_return": 2})
    folder.write_checkpoint(progress, tensors)
    with reported(browser, folder.path, color_scheme="dark") as page:
        assert "far too gloomy" in page.inner_text("#trust .caution") and not page.locator(".good").count()
        assert brightness(page) < 50 and "prefers-color-scheme:dark" in chart(page, "Forecast error")


def test_a_sweeps_page_has_settings_as_typed_and_links_to_its_trials(browser, tmp_path):
    sweep = shutil.copytree(TOYS.with_name("fixtures") / "format-1" / "sweep", tmp_path / "sweep")
    rows = json.loads((sweep / "results.json").read_text())
    for row in rows:
        row["values"] |= {"dynamics.joint": False, "env.keys": ["a", "b"]}
    (sweep / "results.json").write_text(json.dumps(rows))
    page = browser.new_page()
    page.goto(dreamray.report(sweep).page.as_uri())
    assert page.inner_text("pre").endswith(""" dynamics.joint=false 'env.keys=["a","b"]'""")
    assert page.locator("td a").count() == len(rows)
    page.locator("td a").last.press("Enter")
    page.get_by_text("How good is the agent?").wait_for()
    page.close()
