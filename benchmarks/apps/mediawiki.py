"""MediaWiki on SQLite: slow pages, missing ones, and a login link that differs on each."""

from __future__ import annotations

import shutil

from . import install
from .content import PASSWORD, USER, articles
from .php import PhpApplication

SETTINGS = """
$wgCacheDirectory = '{folder}/cache';
$wgDBerrorLog = false;
$wgDebugLogGroups = [];
$wgMainCacheType = CACHE_ACCEL;
$wgJobRunRate = 0;
$wgPingback = false;
$wgEnableEmail = false;
$wgUseInstantCommons = false;
$wgGroupPermissions['*']['edit'] = false;
$wgStyleDirectory = '{folder}/skins';
$wgDefaultSkin = 'vector';
wfLoadSkin('Vector', '{folder}/skins/Vector/skin.json');
"""


class MediaWiki(PhpApplication):
    start = "/index.php?title=Topic0"
    # Special pages, and old revisions of every view, have no end. Login and sign-up links stay.
    deny = [
        r"Special(:|%3A)(?!UserLogin|CreateAccount)",
        "returntoquery|oldid=|diff=|printable=|feed=|action=info",
    ]
    content = "#mw-content-text"

    def install(self) -> None:
        settings = self.folder / "LocalSettings.php"
        self.install_php({"MW_CONFIG_FILE": settings})
        self.root = install.debian(alone="mediawiki mediawiki-classes") / "usr/share/mediawiki"
        shutil.copytree(self.root / "skins/Vector", self.folder / "skins/Vector")
        self.template = self.folder / "skins/Vector/includes/templates/skin-legacy.mustache"
        self._maintain(
            "install",
            *("--dbtype=sqlite", f"--dbpath={self.folder}/data", f"--confpath={self.folder}"),
            *(f"--server={self.url}", "--scriptpath=", "--skins=", f"--pass={PASSWORD}"),
            *("Wiki", USER),
        )
        settings.write_text(settings.read_text() + SETTINGS.format(folder=self.folder))

    def fill(self) -> None:
        files = []
        for article in articles(60):
            links = "".join(f"* [[{name}]]\n" for name in article.links)
            files.append(self.folder / f"{article.name}.txt")
            files[-1].write_text(f"{article.text}\n\n{links}")
        self._maintain("importTextFiles", f"--user={USER}", *files)
        self._maintain("runJobs")

    def _maintain(self, script: str, *arguments: object) -> None:
        self.runner.run(self.php, self.root / f"maintenance/{script}.php", *arguments)
