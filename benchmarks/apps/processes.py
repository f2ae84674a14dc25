"""Start and end servers, each in a process group of its own and never as root."""

from __future__ import annotations

import contextlib
import os
import pwd
import signal
import socket
import subprocess
import time
from pathlib import Path

HOST = "127.0.0.1"
USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


class Runner:
    """Runs programs in one folder, with their output in its `server.log`."""

    def __init__(self, folder: Path, env: dict[str, object]):
        self.folder = folder
        # Nothing is inherited, so no proxy or personal configuration reaches a server.
        env = {"PATH": os.defpath, "HOME": folder, "TMPDIR": folder, "LANG": "C.UTF-8", **env}
        self.env = {name: str(value) for name, value in env.items()}

    def run(self, *argv: object) -> None:
        child = self._spawn(argv)
        try:
            if child.wait():
                raise self._failure(argv)
        finally:
            stop(child)

    def listen(self, port: int, *argv: object) -> subprocess.Popen[bytes]:
        child = self._spawn(argv)
        deadline = time.monotonic() + 120
        try:
            while not _listening(port):
                if child.poll() is not None or time.monotonic() > deadline:
                    raise self._failure(argv)
                time.sleep(0.05)
        except BaseException:
            stop(child)
            raise
        return child

    def _spawn(self, argv: tuple[object, ...]) -> subprocess.Popen[bytes]:
        user = {"user": USER.pw_uid, "group": USER.pw_gid, "extra_groups": []} if USER else {}
        with (self.folder / "server.log").open("ab") as log:
            if USER:
                subprocess.run(["chown", "-hR", USER.pw_name, self.folder], check=True)
            return subprocess.Popen(
                list(map(str, argv)),
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **user,
            )

    def _failure(self, argv: tuple[object, ...]) -> RuntimeError:
        tail = (self.folder / "server.log").read_text(errors="replace")[-2000:]
        return RuntimeError(f"{' '.join(map(str, argv))} failed:\n{tail}")


def stop(child: subprocess.Popen[bytes]) -> None:
    """End a child's group as systemd would: SIGTERM, and SIGKILL for what is left."""
    for signum in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signum)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)


def two_free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
