import itertools
from types import SimpleNamespace

from dreamray.training import display


def test_plain_lines_show_the_time_left(capsys, monkeypatch):
    job = SimpleNamespace(done=2, total=6, finished=False)

    def step():
        job.done += 1
        job.finished = job.done == job.total
        return {"loss": 0.5}

    job.update = step
    monkeypatch.setattr(display, "time", SimpleNamespace(perf_counter=float, monotonic=itertools.count(0, 30).__next__))
    display.Display().run("fit [x]", job)
    assert capsys.readouterr().err.splitlines() == [
        "fit [x]  3/6  01:30 left  loss 0.5",
        "fit [x]  4/6  01:00 left  loss 0.5",
        "fit [x]  5/6  00:30 left  loss 0.5",
        "fit [x]  done in 02:30  loss 0.5",
    ]
