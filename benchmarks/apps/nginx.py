"""The web server of every application, whose log is what the server received."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from . import install
from .processes import HOST, Runner, stop

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format hit '$status $upstream_cache_status $request_method $request_uri';
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    proxy_cache_path cache keys_zone=pages:1m;
    limit_req_zone $binary_remote_addr zone=visitors:1m rate=20r/s;
    server {{
        listen unix:{folder}/origin;
        location / {{ {origin} }}
    }}
    server {{
        listen {host}:{port};
        access_log access.log hit;
        location / {{ {front} }}
    }}
}}
"""
# The applications forbid caching, which operators override for guests.
CACHE = """
    proxy_pass http://unix:{folder}/origin;
    proxy_set_header Host $http_host;
    proxy_cache pages;
    proxy_cache_valid 200 10m;
    proxy_ignore_headers Cache-Control Expires Set-Cookie Vary;
    proxy_hide_header Set-Cookie;
"""
# It refuses with a 503, and states no limit.
LIMIT = "limit_req zone=visitors burst=20 nodelay;"


class Hit(NamedTuple):
    status: str
    cache: str
    method: str
    path: str


class Nginx:
    def __init__(self, folder: Path, port: int):
        self.folder = folder
        self.port = port
        self._server: subprocess.Popen[bytes] | None = None

    def start(self, origin: str, cache: bool, limit: bool) -> None:
        self.stop()
        self.folder.mkdir()
        front = CACHE.format(folder=self.folder) if cache else origin
        front += LIMIT if limit else ""
        (self.folder / "nginx.conf").write_text(
            CONFIG.format(folder=self.folder, host=HOST, port=self.port, origin=origin, front=front)
        )
        debian = install.debian("nginx")
        program = debian / "usr/sbin/nginx"
        self._server = Runner(self.folder, install.libraries(debian)).listen(
            self.port, program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"
        )

    def stop(self) -> None:
        if self._server:
            stop(self._server)
            self._server = None
            shutil.rmtree(self.folder)

    def hits(self) -> list[Hit]:
        *lines, _unfinished = (self.folder / "access.log").read_text().split("\n")
        return [Hit(*line.split(" ", 3)) for line in lines]
