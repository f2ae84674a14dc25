"""nginx limit_req in front of a small app. Usage: nginx_app.py PER_SECOND BURST [STATUS]"""

import sys

import debian
import pages
from serve import upstream, with_latency

rate, burst, *status = sys.argv[1:]
rules = f"limit_req zone=arena burst={burst} nodelay;" if int(burst) else "limit_req zone=arena;"
if status:
    rules += f" limit_req_status {status[0]};"
zone = f"limit_req_zone $binary_remote_addr zone=arena:1m rate={rate}r/s;"
debian.run_nginx(upstream(with_latency(pages.app())), rules, zone)
