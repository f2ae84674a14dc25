"""Debian's PHP-FPM, as the backend of both wikis."""

from __future__ import annotations

from pathlib import Path

from . import install
from .application import Application
from .processes import HOST, Runner

VERSION = "8.2"
PARTS = ["fpm", "cli", "common", "opcache", "apcu", "intl", "mbstring", "sqlite3", "xml"]
EXTENSIONS = "apcu ctype xml dom fileinfo iconv intl mbstring pdo pdo_sqlite xmlreader xmlwriter"
INI = """
extension_dir = {extensions}
zend_extension = opcache
session.save_path = {folder}
allow_url_fopen = Off
disable_functions = fsockopen,stream_socket_client
display_errors = Off
log_errors = On
"""
POOL = """
[global]
error_log = {folder}/server.log
[www]
listen = {host}:{port}
pm = static
pm.max_children = 4
clear_env = no
"""
FASTCGI = """
    fastcgi_pass {host}:{port};
    fastcgi_param SCRIPT_FILENAME {root}$fastcgi_script_name;
    fastcgi_param SCRIPT_NAME $fastcgi_script_name;
    fastcgi_param REQUEST_METHOD $request_method;
    fastcgi_param REQUEST_URI $request_uri;
    fastcgi_param QUERY_STRING $query_string;
    fastcgi_param CONTENT_TYPE $content_type;
    fastcgi_param CONTENT_LENGTH $content_length;
    fastcgi_param SERVER_PROTOCOL $server_protocol;
    fastcgi_param REMOTE_ADDR {host};
    fastcgi_index index.php;
"""


class PhpApplication(Application):
    root: Path

    def install_php(self, env: dict[str, object]) -> None:
        debian = install.debian(" ".join(f"php{VERSION}-{part}" for part in PARTS))
        self.php = debian / f"usr/bin/php{VERSION}"
        self._fpm = debian / f"usr/sbin/php-fpm{VERSION}"
        [opcache] = debian.glob("usr/lib/php/*/opcache.so")
        (self.folder / "php.ini").write_text(
            INI.format(extensions=opcache.parent, folder=self.folder)
            + "".join(f"extension = {name}\n" for name in EXTENSIONS.split())
        )
        (self.folder / "fpm.conf").write_text(
            POOL.format(folder=self.folder, host=HOST, port=self.port)
        )
        ini = {"PHPRC": self.folder, "PHP_INI_SCAN_DIR": ""}
        self.runner = Runner(self.folder, install.libraries(debian) | ini | env)

    def command(self) -> list[object]:
        return [self._fpm, "--nodaemonize", "--fpm-config", self.folder / "fpm.conf"]

    def location(self) -> str:
        return FASTCGI.format(host=HOST, port=self.port, root=self.root)
