"""HAProxy denying by request rate. Usage: haproxy_app.py LIMIT WINDOW_SECONDS"""

import sys

import debian
import pages
from serve import upstream, with_latency

limit, window = sys.argv[1:]
port = upstream(with_latency(pages.app()))
config = debian.configure("haproxy.cfg", UPSTREAM=port, LIMIT=limit, WINDOW=window)
debian.run("haproxy", "-db", "-f", config)
