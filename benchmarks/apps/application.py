"""What the applications have in common: a backend, with nginx as its web server."""

from __future__ import annotations

import contextlib
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from .nginx import Nginx
from .processes import HOST, Runner, stop, two_free_ports


class Application(ABC):
    # For the spider: where it starts, the links it leaves alone, and the selector of a page's text.
    start: str
    deny: list[str]
    content: str
    # The form to log in by, what to fill in, and where a page names its user.
    login: dict[str, object] | None = None
    # This instance's own copy of a template that its articles are shown in.
    template: Path
    runner: Runner

    def __init__(self, folder: Path):
        self.folder = folder
        self.port, public_port = two_free_ports()
        self.nginx = Nginx(folder.with_name("nginx"), public_port)
        self.url = f"http://{HOST}:{public_port}"
        self._backend: subprocess.Popen[bytes] | None = None

    @classmethod
    @contextlib.contextmanager
    def running(cls) -> Iterator[Application]:
        """Install, start and fill a new instance; stop and delete it on the way out."""
        with contextlib.ExitStack() as stack:
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apps-")))
            root.chmod(0o755)
            (root / "app").mkdir()
            app = cls(root / "app")
            stack.callback(app.nginx.stop)
            stack.callback(app.stop)
            app.install()
            app.restart()
            app.fill()
            app.serve()
            yield app

    @abstractmethod
    def install(self) -> None:
        """Set up `folder`, `runner` and `template`."""

    @abstractmethod
    def command(self) -> list[object]:
        """The backend, which listens on `port`."""

    @abstractmethod
    def fill(self) -> None:
        """Add the articles to the running backend."""

    def location(self) -> str:
        """How nginx reaches the backend."""
        return f"proxy_pass http://{HOST}:{self.port}; proxy_set_header Host $http_host;"

    def serve(self, cache: bool = False, limit: bool = False) -> None:
        """Start nginx anew at the same URL, with an empty cache."""
        self.nginx.start(self.location(), cache, limit)

    def restart(self) -> None:
        self.stop()
        self._backend = self.runner.listen(self.port, *self.command())

    def stop(self) -> None:
        if self._backend:
            stop(self._backend)
            self._backend = None
