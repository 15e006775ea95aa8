import subprocess

import psutil
import pytest

from dreamray.core.reaper import Reaper


@pytest.mark.parametrize("is_reused", [False, True])
def test_a_process_is_killed_unless_it_only_has_the_id_of_a_watched_one(is_reused):
    reaper = Reaper()
    with subprocess.Popen(["sleep", "30"]) as process:
        reaper._tell("kill", f"{process.pid}:1") if is_reused else reaper.watch([psutil.Process(process.pid)])
        reaper.close()
        assert (process.poll() is None) == is_reused
        process.kill()
