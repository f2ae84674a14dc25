"""Imported once by the process that crawls fork from, after ``worlds.preload``."""

import importlib

# A child imports the module of its spider, and so these.
for module in ("pytest", "hypothesis", "tests.harness", "tests.harness.remote"):
    importlib.import_module(module)
