"""How ``scrapy replay`` can find a spider again: by its name in a project, or by its file."""

from __future__ import annotations

import ast
import re
import sys
from pathlib import Path

from scrapy import Spider
from scrapy.utils.spider import iter_spider_classes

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


def _has_own_loader(spider: Spider) -> bool:
    return "scrapy.spiderloader." not in str(spider.settings["SPIDER_LOADER_CLASS"])
