"""nginx limit_conn in front of a slow app. Usage: limit_conn_app.py CONNECTIONS PAGE_SECONDS"""

import sys

import debian
import pages
from serve import upstream

connections, seconds = sys.argv[1:]
zone = "limit_conn_zone $binary_remote_addr zone=arena:1m;"
port = upstream(pages.app(float(seconds)))
debian.run_nginx(port, f"limit_conn arena {connections};", zone, slow=True)
