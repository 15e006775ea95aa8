"""Runs a command and reports the peak memory of it and all its descendants, mapped files aside. Linux only.

python benchmarks/peak_memory.py dreamray train take-cover
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.5


def resident_bytes(process: psutil.Process) -> int:
    """Anonymous and shared memory. Shared pages count once for every process that maps them."""
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
    return 0


def main() -> int:
    command, peak = psutil.Popen(sys.argv[1:]), 0
    while command.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(map(resident_bytes, [command, *command.children(recursive=True)])))
        time.sleep(SAMPLE_SECONDS)
    print(json.dumps({"peak_gigabytes": round(peak / 1e9, 2)}))
    return command.returncode


if __name__ == "__main__":
    sys.exit(main())
