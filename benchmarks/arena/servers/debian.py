"""Run the programs that setup.sh unpacked from Debian's packages."""

import os
import subprocess
import sys
from pathlib import Path
from string import Template

ROOT = Path(os.environ["ARENA_DEPS"], "debian")
ENVIRONMENT = {
    **os.environ,
    "LD_LIBRARY_PATH": os.pathsep.join(map(str, ROOT.glob("usr/lib/*-linux-*"))),
    "PYTHONPATH": str(ROOT / "usr/lib/python3/dist-packages"),
}


def configure(template, **values):
    """Fill in a template's upper-case names, and return the path of the result."""
    text = Template(Path(__file__).with_name(template).read_text())
    config = Path(template).resolve()
    config.write_text(text.safe_substitute(values, PORT=os.environ["PORT"], ROOT=ROOT))
    return config


def run(program, *arguments):
    sys.exit(subprocess.call([ROOT / "usr/sbin" / program, *arguments], env=ENVIRONMENT))


def run_nginx(upstream, rules, zone="", slow=False):
    """Where pages are slow, the log also says how long each took."""
    taken = " $request_time" if slow else ""
    config = configure("nginx.conf", UPSTREAM=upstream, RULES=rules, ZONE=zone, TAKEN=taken)
    run("nginx", "-p", Path.cwd(), "-c", config, "-e", "stderr")
