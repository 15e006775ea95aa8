"""The wall time of one whole `dreamray train` command with no workers and with two, whose agents must be equal.

python benchmarks/two_cores.py dm_control/walker-walk-v0 env.action_repeat=2 budget.real_steps=100000
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    figures, agents = {}, set()
    for workers in (2, 0):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "dreamray", "train", *sys.argv[1:], f"workers={workers}", "--out", folder]
            began = time.monotonic()
            subprocess.run(command, check=True, capture_output=True)
            figures[f"workers={workers}"] = round(time.monotonic() - began)
            result = json.loads(Path(folder, "result.json").read_text())
            figures[f"stages with {workers}"] = result["seconds"]
            agents.add(Path(folder, "agent.safetensors").read_bytes())
    ratio = round(figures["workers=0"] / figures["workers=2"], 2)
    print(json.dumps(figures | {"ratio": ratio, "return": result["return_mean"], "same_agent": len(agents) == 1}))


if __name__ == "__main__":
    main()
