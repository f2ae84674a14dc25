"""Imported once by the process that crawls fork from, after ``worlds.preload``."""

import contextlib
import functools
import importlib
import pkgutil
import sys

import scrapy.cmdline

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

# Or each child would compile these anew, and each command read every package's metadata.
with contextlib.suppress(Exception):
    importlib.import_module("tests.journal.spiders")
for module in [m for name, m in sys.modules.items() if name.startswith("scrapy_resilience.")]:
    for value in vars(module).values():
        if type(value).__name__ == "_Lazy":
            _ = value.search
scrapy.cmdline.entry_points = functools.cache(scrapy.cmdline.entry_points)
scrapy.cmdline.entry_points(group="scrapy.commands")
