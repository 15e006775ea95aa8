"""Cleaning up after a process that is killed before it can do so itself."""

import subprocess
import tempfile
from collections.abc import Iterable

import psutil

# Notes process ids and last words until its input closes, which the kernel does however the owner ends.
# A scheduler sends SIGTERM to all of a job's processes, and this one must be the last to go.
_SCRIPT = """
trap '' TERM
while read -r kind line; do if [ "$kind" = say ]; then words=$line; else pids=$line; fi; done
[ -z "$pids" ] || { kill -9 $pids 2>/dev/null; sleep 0.2; }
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
        """Replace the list of processes to kill. Those that have ended are left out, as their ids may be reused."""
        pids = [process.pid for process in processes if process.is_running()]
        self._tell("kill", *pids)

    def leave_word(self, text: str) -> None:
        """Replace the line that a reaper that `speaks` prints if this process ends without closing it."""
        self._tell("say", text)

    def close(self) -> None:
        """Clean up now."""
        self._shell.communicate(b"say\n" if self._shell.returncode is None else None)

    def _tell(self, *words: object) -> None:
        assert self._shell.stdin is not None
        self._shell.stdin.write((" ".join(map(str, words)) + "\n").encode())
