"""Trac: a login link that answers 401, and pages that a guest is denied."""

from __future__ import annotations

import shutil

from . import install
from .application import Application
from .content import articles
from .processes import HOST, Runner

# Debian's own Python, since the one that runs this may be in a home that servers can't read.
PYTHON = "/usr/bin/python3"


class Trac(Application):
    start = "/wiki"
    # Trac's own manual is left out. The timeline's links hold the time of day.
    deny = [r"/wiki/(?!topic|unwritten|TitleIndex)", r"/timeline\?", "/query", r"/report/?\d*\?"]
    content = "#content"

    def install(self) -> None:
        self._packages = install.pypi("Trac==1.6 setuptools<81")
        self.runner = Runner(self.folder, {"PYTHONPATH": self._packages})
        self._admin("initenv", "Project", "sqlite:db/trac.db")
        self.template = self.folder / "env/templates/wiki_view.html"
        shutil.copy(self._packages / "trac/wiki/templates/wiki_view.html", self.template)
        (self.folder / "users").touch()

    def command(self) -> list[object]:
        return [
            *(PYTHON, self._packages / "bin/tracd", "--single-env", self.folder / "env"),
            *(f"--hostname={HOST}", f"--port={self.port}", "--basic-auth=*,users,Project"),
        ]

    def fill(self) -> None:
        pages = self.folder / "pages"
        pages.mkdir()
        (pages / "WikiStart").write_text("[wiki:topic0]")
        for article in articles(50):
            links = "".join(f" * [wiki:{name}]\n" for name in article.links)
            (pages / article.name).write_text(f"= {article.name} =\n{article.text}\n\n{links}")
        self._admin("wiki", "replace", pages)

    def _admin(self, *arguments: object) -> None:
        self.runner.run(PYTHON, self._packages / "bin/trac-admin", self.folder / "env", *arguments)
