"""Apache with mod_evasive. Usage: apache_app.py PER_SECOND BLOCK_SECONDS"""

import sys
from pathlib import Path

import debian
import pages
from serve import upstream, with_latency

# mod_evasive reports a ban to syslog unless it finds this mark of an earlier report. Apache drops
# root's rights, so it must be let into the folder to look.
Path("dos-127.0.0.1").touch()
Path.cwd().chmod(0o711)

limit, block = sys.argv[1:]
port = upstream(with_latency(pages.app()))
config = debian.configure("apache.conf", UPSTREAM=port, LIMIT=limit, BLOCK=block, WORK=Path.cwd())
debian.run("apache2", "-d", Path.cwd(), "-f", config, "-DFOREGROUND")
