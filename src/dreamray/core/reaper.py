"""Cleaning up after a process that is killed before it can do so itself."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import psutil

# Notes process ids and last words until its input closes, which the kernel does however the owner ends.
# A scheduler sends SIGTERM to all of a job's processes, and this one must be the last to go.
_SCRIPT = """
trap '' TERM
while read -r kind line; do if [ "$kind" = say ]; then words=$line; else pids=$line; fi; done
for process in $pids; do
  pid=${process%:*}
  started=$(sed 's/.*) //' "/proc/$pid/stat" 2>/dev/null | cut -d ' ' -f 20)
  [ "$started" != "${process#*:}" ] || kill -9 "$pid" 2>/dev/null
done
[ -z "$pids" ] || sleep 0.2
rm -rf -- "$1" 2>/dev/null
[ -z "$words" ] || echo "$words" >&2
"""


class Reaper:
    """Owns a scratch folder and some child processes, and removes them when this process ends."""

    def __init__(self, parent: str | None = None, hidden: bool = False, speaks: bool = False) -> None:
        self.folder = tempfile.mkdtemp(prefix="." * hidden + "dreamray-", dir=parent)
        self._shell = subprocess.Popen(
            ["sh", "-c", _SCRIPT, "dreamray-reaper", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=None if speaks else subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, processes: Iterable[psutil.Process]) -> None:
        """Replace the list of processes to kill. Each goes with its start time, since its id may be reused."""
        marks = []
        for process in processes:
            with contextlib.suppress(OSError):
                started = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b") ")[2].split()[19]
                marks += [f"{process.pid}:{int(started)}"] * process.is_running()
        self._tell("kill", *marks)

    def leave_word(self, text: str) -> None:
        """Replace the line that a reaper that `speaks` prints if this process ends without closing it."""
        self._tell("say", text)

    def close(self) -> None:
        """Clean up now."""
        self._shell.communicate(b"say\n" if self._shell.returncode is None else None)

    def _tell(self, *words: object) -> None:
        assert self._shell.stdin is not None
        self._shell.stdin.write((" ".join(map(str, words)) + "\n").encode())
