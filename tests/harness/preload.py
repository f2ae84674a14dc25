"""Imported once by the process that crawls fork from, after ``worlds.preload``."""

import importlib

# Each child imports the module of its test, and so these.
for module in ("pytest", "tests.harness", "tests.harness.remote"):
    importlib.import_module(module)
