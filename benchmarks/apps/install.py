"""Fetch the programs into a cache. Nothing is installed in the system, so no service starts."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

# Root's servers run as nobody, who can't read root's home.
CACHES = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
CACHE = Path(os.environ.get("APPS_CACHE") or CACHES / "resilience-apps").resolve()


def debian(programs: str = "", alone: str = "") -> Path:
    """Unpack programs with what this machine lacks for them, and `alone` without that."""

    def unpack(root: Path) -> None:
        with tempfile.TemporaryDirectory() as apt:
            Path(apt, "lists/partial").mkdir(parents=True)
            get = ["apt-get", "-qq", f"-oDir::State::Lists={apt}/lists", f"-oDir::Cache={apt}"]
            _run(*get, "update")
            plan = _run(*get, "install", "--simulate", "--no-install-recommends", *programs.split())
            missing = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
            _run(*get, "download", *{*programs.split(), *missing, *alone.split()}, cwd=apt)
            for package in Path(apt).glob("*.deb"):
                _run("dpkg-deb", "-x", package, root)
        for link in list(root.rglob("*")):
            if link.is_symlink() and link.readlink().is_absolute():
                target = root / link.readlink().relative_to("/")
                if os.path.lexists(target):
                    link.unlink()
                    link.symlink_to(target)

    return _cached(f"{programs} {alone}", unpack)


def libraries(root: Path) -> dict[str, object]:
    """The environment in which unpacked programs find the libraries unpacked with them."""
    return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, root.glob("**/lib/*-linux-gnu")))}


def conda_forge(package: str) -> Path:
    create = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
    return _cached(package, lambda root: _run(*create, "-p", root, package))


def pypi(packages: str) -> Path:
    install = [sys.executable, "-m", "pip", "install", *packages.split()]
    return _cached(packages, lambda root: _run(*install, "--target", root))


def _cached(packages: str, fill: Callable[[Path], object]) -> Path:
    root = CACHE / hashlib.sha256(packages.encode()).hexdigest()[:12]
    if not (root / "ready").exists():
        print(f"fetching {packages.strip()}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(root, ignore_errors=True)
        fill(root)
        (root / "ready").touch()
    return root


def _run(*argv: str | Path, cwd: str | None = None) -> str:
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))} failed:\n{done.stderr}")
    return done.stdout
