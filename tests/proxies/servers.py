"""Real and broken proxies, and sites behind them, all on loopback."""

import datetime
import ipaddress
import os
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import pytest
import scrapy
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness import Reply, Site, eventually, free_port

PASSWORD = "s3cr3tPassw0rd"
#: tinyproxy connects from here, so a site can tell a request that came directly.
EXIT_ADDRESS = "127.0.0.2"
CHALLENGE = Reply(403, "<html>Just a moment...</html>", {"cf-mitigated": "challenge"})
since_2_20 = pytest.mark.skipif(scrapy.version_info < (2, 20), reason="new in Scrapy 2.20")


@cache
def tls_context():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "127.0.0.1")])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    addresses = [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    builder = builder.add_extension(x509.SubjectAlternativeName(addresses), critical=False)
    pem, context = serialization.Encoding.PEM, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        plain = serialization.NoEncryption()
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
        file.flush()
        context.load_cert_chain(file.name)
    return context


class Target(Site):
    """A site over HTTP or HTTPS that notes where its connections come from."""

    def __init__(self, answer=lambda hit: None, scheme="http"):
        self.peers = set()
        self.tls = tls_context() if scheme == "https" else None
        super().__init__(answer)
        self.url = self.url.replace("http", scheme)

    def get_request(self):
        connection, address = super().get_request()
        self.peers.add(address[0])
        if self.tls:
            connection = self.tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        return connection, address

    def handle_error(self, request, client_address):
        pass  # clients hang up in the middle of TLS


class Tinyproxy:
    def __init__(self, users=1):
        self.port, self.folder = free_port(), tempfile.TemporaryDirectory()
        self.name = f"http://127.0.0.1:{self.port}"
        self.urls = [f"http://user{n}:{PASSWORD}@127.0.0.1:{self.port}" for n in range(users)]
        self.url = self.urls[0]
        lines = [f"Port {self.port}", "Listen 127.0.0.1", f"Bind {EXIT_ADDRESS}", "MaxClients 300"]
        lines += [f"BasicAuth user{n} {PASSWORD}" for n in range(users)]
        self.config = Path(self.folder.name, "tinyproxy.conf")
        self.config.write_text("\n".join([*lines, "Timeout 60", "LogLevel Critical", ""]))
        self.start()

    def start(self):
        command = [find_tinyproxy(), "-d", "-c", self.config]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self.listens)

    def listens(self):
        assert self.process.poll() is None, "tinyproxy has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.kill()
        self.folder.cleanup()


def find_tinyproxy():
    return shutil.which("tinyproxy", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class Hanging:
    """Hangs in "connect", "silent" once connected, in "tls" after a CONNECT, or in the "body"."""

    REPLIES = {
        "tls": b"HTTP/1.1 200 Connection established\r\n\r\n",
        "body": b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nthe start",
    }

    def __init__(self, stage="silent"):
        self.sockets = ExitStack()
        backlog = 0 if stage == "connect" else 256
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=backlog)
        self.sockets.enter_context(self.listener)
        address = self.listener.getsockname()
        self.name = f"http://127.0.0.1:{address[1]}"
        self.url = self.name.replace("//", f"//user:{PASSWORD}@")
        if stage == "connect":  # with its backlog full, further SYNs go unanswered
            self.sockets.enter_context(socket.create_connection(address))
        elif stage in self.REPLIES:
            threading.Thread(target=self.serve, args=(self.REPLIES[stage],), daemon=True).start()

    def serve(self, reply):
        with suppress(OSError):
            while True:
                connection = self.sockets.enter_context(self.listener.accept()[0])
                # A body after the answer to a CONNECT would break TLS at once, not hang.
                tunnel = connection.recv(65536).startswith(b"CONNECT")
                connection.sendall(self.REPLIES["tls"] if tunnel else reply)

    def stop(self):
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.sockets.close()


def dead_proxy():
    return f"http://user:{PASSWORD}@127.0.0.1:{free_port()}"
