"""How ``scrapy replay`` can find a spider again: by its name in a project, or by its file."""

from __future__ import annotations

import ast
import hashlib
import json
import re
import sys
import traceback
from collections.abc import Mapping
from datetime import date
from enum import Enum
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from scrapy import Spider
from scrapy.utils.spider import iter_spider_classes

from scrapy_resilience.masking.fields import member_fields
from scrapy_resilience.masking.names import Names

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

#: The crawler's methods that take the spider's arguments.
_CRAWLS = ("crawl", "crawl_async")
#: Levels of lists and dicts within an argument that are compared.
MAX_DEPTH = 6
#: The calls by which a script runs a crawl.
_RUNS = {"crawl", "execute", "react"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def split_target(target: str) -> tuple[Path | None, str]:
    """``NAME``, ``FILE.py`` or ``FILE.py:NAME`` as its file and its name."""
    if found := re.fullmatch(r"(.*\.py)(?::(.+))?", target):
        return Path(found[1]), found[2] or ""
    return None, target


def crawls_on_import(file: Path | None) -> bool:
    """Whether it is a script that would start its crawl again if a replay imported it."""
    try:
        body = ast.parse(file.read_bytes()).body if file else []
    except (OSError, ValueError, SyntaxError):
        return False
    runners = {
        node.name
        for node in body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _calls(node) & _RUNS
    }
    on_import = [
        node for node in body if not isinstance(node, _DEFINITIONS) and not _is_guard(node)
    ]
    return any(_calls(node) & (_RUNS | runners) for node in on_import)


def _calls(statement: ast.stmt) -> set[str]:
    called = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    # A database cursor has an ``execute`` too.
    names = (ast.unparse(function).rpartition(".") for function in called)
    return {
        name
        for owner, _, name in names
        if name != "execute" or owner.endswith("cmdline") or not owner
    }


def _is_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)


def replay_target(spider: Spider) -> list[str]:
    """The command's arguments that name this spider. Empty if it cannot be imported."""
    cls = type(spider)
    name = getattr(cls, "name", None)
    renamed = ["-a", f"name={spider.name}"] if spider.name != name else []
    packages = tuple(f"{package}." for package in spider.settings.getlist("SPIDER_MODULES"))
    module = sys.modules.get(cls.__module__)
    if name and (f"{cls.__module__}.".startswith(packages) or _has_own_loader(spider)):
        return [name, *renamed]
    file = getattr(module, "__file__", None)
    if not (name and module and file and getattr(module, cls.__name__, None) is cls):
        return []
    path = Path(file).absolute()
    alone = list(iter_spider_classes(module)) == [cls]
    return [str(path) if alone else f"{path}:{name}", *renamed]


def spider_arguments(crawler: Crawler) -> dict[str, object]:
    """Scrapy does not keep them, but builds the components within the call that has them."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name in _CRAWLS and (given := frame.f_locals).get("self") is crawler:
            by_place = {str(n): value for n, value in enumerate(given.get("args", ()))}
            return {**by_place, **given.get("kwargs", {})}
    return {}


def arguments_digest(arguments: Mapping[str, object], names: Names) -> str:
    """The same for arguments that ask for the same data.

    Keys may change between runs, and so does Scrapyd's ``_job``, so those are left out. Only its
    name shows a key: a value that looks like one may as well be the ID of what is crawled.
    """
    kept = sorted(
        (name, _comparable(value, names, MAX_DEPTH))
        for name, value in arguments.items()
        if not name.startswith("_") and not _is_credential(name, value, names)
    )
    # Short, so that it says little of a password that was not recognised.
    return hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:5]


def _is_credential(name: str, value: object, names: Names) -> bool:
    return bool(names.level(name)) and any(
        field.secret for field in member_fields("", {name: value}, names)
    )


def _comparable(value: object, names: Names, depth: int) -> str:
    """An object such as a connection differs in every run, so only its class counts."""
    if value is None or isinstance(value, str | int | float | date | PurePath | Enum | range):
        return str(value)
    if not depth or not isinstance(value, dict | list | tuple | set | frozenset):
        return type(value).__name__
    if isinstance(value, dict):
        value = [pair for pair in value.items() if not _is_credential(str(pair[0]), pair[1], names)]
    parts = [_comparable(each, names, depth - 1) for each in value]
    return json.dumps(sorted(parts) if isinstance(value, set | frozenset) else parts)


def _has_own_loader(spider: Spider) -> bool:
    return "scrapy.spiderloader." not in str(spider.settings["SPIDER_LOADER_CLASS"])
