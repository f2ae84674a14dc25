"""Imported once by the process that crawls fork from, after ``worlds.preload``."""

import contextlib
import importlib
import pkgutil

# A child imports the module of its spider, and so these.
for module in ("pytest", "hypothesis", "tests.harness", "tests.harness.remote"):
    importlib.import_module(module)

# Each ``scrapy`` command imports all the others. A fault in one should fail the test that runs it.
for package in ("scrapy.commands", "scrapy_resilience.commands", "scrapy_resilience.replay"):
    with contextlib.suppress(Exception):
        for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{found.name}")
for module in ("scrapy.exporters", "scrapy.linkextractors", "scrapy.pipelines.files"):
    importlib.import_module(module)
