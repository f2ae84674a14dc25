"""gunicorn behind nginx. Usage: gunicorn_app.py WORKERS PAGE_SECONDS READ_TIMEOUT_SECONDS"""

import socket
import subprocess
import sys
from pathlib import Path

import debian

workers, seconds, timeout = sys.argv[1:]
listener = socket.create_server(("127.0.0.1", 0))
options = ["--workers", workers, "--bind", f"fd://{listener.fileno()}"]
options += ["--pythonpath", Path(__file__).parent]
# Debian's gunicorn is built for Debian's Python.
command = ["/usr/bin/python3", "-m", "gunicorn", *options, f"pages:app({seconds})"]
gunicorn = subprocess.Popen(command, env=debian.ENVIRONMENT, pass_fds=[listener.fileno()])

# One request, which nginx doesn't see, proves that a worker is up before the clock starts.
address = listener.getsockname()
listener.close()
with socket.create_connection(address) as probe:
    probe.sendall(b"GET /item/0 HTTP/1.0\r\n\r\n")
    if b" 200 " not in probe.recv(100):
        sys.exit("gunicorn did not serve a page")
debian.run_nginx(address[1], f"proxy_read_timeout {timeout}s;", slow=True)
