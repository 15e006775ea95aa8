"""Uses an installed dreamray from an empty folder. Run it with that environment's Python; it needs no pytest.

Arguments name the extras that are installed, which must work. The others must be refused with their install command.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import dreamray

COMMAND = Path(sys.executable).with_name("dreamray")
USES = {
    "doom": "check take-cover workers=0",
    "box2d": "check LunarLander-v3 workers=0",
    "minari": "export runs/cartpole --minari dataset",
    "onnx": "export runs/cartpole --onnx agent.onnx",
}


def run(words, folder, exit_code=0):
    done = subprocess.run([COMMAND, *words.split()], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == exit_code, f"dreamray {words}: {done.stderr}"
    return done.stdout + done.stderr


def play(folder):
    words = [COMMAND, "play", "runs/cartpole", "--no-browser"]
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found for line in server.stderr if (found := re.search(r"http://\S+", line))).group()
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            linked = re.findall(r'(?:src|href)="([\w./]+)"', fetch(address).read().decode())
            assert linked and all(fetch(address + name).read() for name in linked)
        finally:
            server.send_signal(signal.SIGINT)


def main(extras):
    assert Path(dreamray.__file__).is_relative_to(sys.prefix), "this is the checkout's copy"
    with tempfile.TemporaryDirectory() as folder:
        trained = Path(folder, "runs", "cartpole")
        run("train cartpole", folder)
        assert json.loads((trained / "result.json").read_text())["return_mean"] >= 475
        (trained / "report.html").unlink()
        run("report runs/cartpole", folder)
        assert "reaches its target" in (trained / "report.html").read_text()
        play(folder)
        for extra, words in USES.items():
            output = run(words, folder, 0 if extra in extras else 2)
            assert (f"pip install 'dreamray[{extra}]'" in output) == (extra not in extras), output
    print("the installed dreamray trains, reports and plays")


if __name__ == "__main__":
    main(sys.argv[1:])
