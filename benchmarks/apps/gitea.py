"""Gitea on SQLite: many routes, and many links that redirect to the login form."""

from __future__ import annotations

import base64
import http.client
import json
import os

from . import install
from .application import Application
from .content import PASSWORD, USER, articles
from .processes import HOST, Runner

SETTINGS = """
[server]
HTTP_ADDR = {host}
HTTP_PORT = {port}
ROOT_URL = {url}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
; Filling it checks the password on every call.
PASSWORD_HASH_ALGO = pbkdf2_v1
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
TEMPLATE = "templates/repo/issue/view_content.tmpl"


class Gitea(Application):
    start = "/explore/repos"
    # Lists can be filtered and sorted without end, and every commit has the whole tree again.
    deny = [
        r"\?(?!redirect_to=[^?]*$)(?!page=\d+$)",
        "redirect_to=.*(%3[fF]|user)",
        "/(src|raw|blame|commits)/commit/",
        "/(archive|compare|activity|graph|api|assets)(/|$)",
    ]
    content = ".page-content"

    def install(self) -> None:
        programs = install.conda_forge("gitea=1.25") / "bin"
        env = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "GITEA_WORK_DIR": self.folder}
        self.runner = Runner(self.folder, env)
        settings = self.folder / "custom/conf/app.ini"
        settings.parent.mkdir(parents=True)
        settings.write_text(SETTINGS.format(host=HOST, port=self.port, url=self.url))
        self.runner.run("gitea", "migrate")
        self.runner.run("gitea", "embedded", "extract", "--custom", TEMPLATE)
        self.template = self.folder / "custom" / TEMPLATE
        self.runner.run(
            *("gitea", "admin", "user", "create", "--must-change-password=false"),
            *("--username", USER, "--password", PASSWORD, "--email", f"{USER}@example.com"),
        )

    def command(self) -> list[object]:
        return ["gitea", "web"]

    def fill(self) -> None:
        pages = articles(45)
        for n in range(3):
            repo, share = f"project{n}", pages[n::3]
            self._post("user/repos", name=repo, auto_init=True, readme="Default")
            files = [
                {"operation": "create", "path": f"docs/{page.name}.md", "content": _b64(page.text)}
                for page in share[:5]
            ]
            self._post(f"repos/{USER}/{repo}/contents", message="Add the docs", files=files)
            for page in share[5:]:
                self._post(f"repos/{USER}/{repo}/issues", title=page.name, body=page.text)

    def _post(self, path: str, **body: object) -> None:
        login = _b64(f"{USER}:{PASSWORD}")
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection(HOST, self.port, timeout=120)
        connection.request("POST", f"/api/v1/{path}", json.dumps(body), headers)
        with connection.getresponse() as response:
            if response.status != 201:
                raise RuntimeError(f"Gitea answered {response.status}: {response.read()!r}")


def _b64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
