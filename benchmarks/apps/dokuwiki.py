"""DokuWiki: one path, with the route in the query, and a session that every page changes."""

from __future__ import annotations

import hashlib
import shutil

from . import install
from .content import PASSWORD, USER, articles
from .php import PhpApplication

SETTINGS = """<?php
$conf['savedir'] = '{folder}/data';
$conf['useacl'] = 1;
$conf['passcrypt'] = 'sha1';
$conf['start'] = 'topic0';
$conf['updatecheck'] = 0;
$conf['dnslookups'] = 0;
"""


class DokuWiki(PhpApplication):
    start = "/doku.php?id=topic0"
    # The sitemap's folders and the media manager multiply with each page.
    deny = ["idx=", "do=media", "do=logout"]
    content = "div.page"
    login = {
        "path": "/doku.php?id=topic0&do=login",
        "form": "#dw__login",
        "fields": {"u": USER, "p": PASSWORD},
        "user": "#dokuwiki__usertools li.user bdi",
    }

    def install(self) -> None:
        self.install_php({})
        wiki = install.debian(alone="dokuwiki")
        libraries = install.debian(alone="php-geshi php-phpseclib libphp-simplepie")
        self.root = self.folder / "www"
        self.template = self.root / "lib/tpl/dokuwiki/main.php"
        dotfiles = shutil.ignore_patterns(".*")
        shutil.copytree(wiki / "usr/share/dokuwiki", self.root, ignore=dotfiles)
        shutil.copytree(wiki / "var/lib/dokuwiki/data", self.folder / "data")
        conf = self.root / "conf"
        shutil.copytree(wiki / "etc/dokuwiki", conf, ignore_dangling_symlinks=True)
        # Debian's patches name the places where its packages would be installed.
        (self.root / "inc/preload.php").unlink()
        for loader in self.root.glob("vendor/composer/autoload_*.php"):
            loader.write_text(loader.read_text().replace("'/usr/share", f"'{libraries}/usr/share"))
        (conf / "local.php").write_text(SETTINGS.format(folder=self.folder))
        (conf / "acl.auth.php").write_text("* @ALL 1\ntopic7 @ALL 0\ntopic7 @user 1\n")
        digest = hashlib.sha1(PASSWORD.encode()).hexdigest()
        (conf / "users.auth.php").write_text(f"{USER}:{digest}:{USER}:{USER}@example.com:user\n")

    def fill(self) -> None:
        for article in articles(80):
            links = "".join(f"  * [[{name}]]\n" for name in article.links)
            text = f"====== {article.name} ======\n{article.text}\n\n{links}"
            (self.folder / f"data/pages/{article.name}.txt").write_text(text)
        self.runner.run(self.php, self.root / "bin/indexer.php", "--quiet")
