"""Imports point one way, as docs/contributing.md maps them."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "scrapy_resilience"


@cache
def statements_of(path):
    kinds = ast.Import, ast.ImportFrom, ast.ClassDef
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds)]


def imports_of(path):
    for node in statements_of(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(parts):
    return "scrapy_api" if "scrapy_api" in parts else parts[0]


def test_each_package_imports_only_from_those_above_it():
    table = (ROOT / "docs/contributing.md").read_text().partition("## The code")[2]
    rows = re.findall(r"^\| (`.*?`) \|", table, re.MULTILINE)
    rank = {name: n for n, row in enumerate(rows) for name in re.findall(r"(\w+)(?:/|.py)`", row)}
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = layer_of(path.relative_to(PACKAGE).with_suffix("").parts)
        ours = [
            layer_of(name.split(".")[1:])
            for name in imports_of(path)
            if "scrapy_resilience." in name
        ]
        if own != "__init__":
            upward += [
                (path.name, name) for name in ours if name != own and rank[name] >= rank[own]
            ]
    assert upward == []


def modules_and_their_imports():
    """By dotted name within the package. Imports for type checking count too."""

    def name_of(path):
        return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")

    paths = {name_of(path): path for path in PACKAGE.rglob("*.py")}

    def module_of(imported):
        name = imported.removeprefix("scrapy_resilience.")
        return name if name in paths else name.rpartition(".")[0] or "__init__"

    return {
        name: {module_of(i) for i in imports_of(path) if i.startswith("scrapy_resilience.")}
        for name, path in paths.items()
    }


def is_core(module):
    return module.partition(".")[0] in ("policy", "crawl")


def test_the_core_has_no_import_cycle():
    core = {name: used for name, used in modules_and_their_imports().items() if is_core(name)}
    order = list(TopologicalSorter(core).static_order())  # raises CycleError, which names it
    assert order.index("policy.scope") < order.index("crawl.controller")


def test_other_packages_reach_the_core_through_three_modules():
    doors = {"crawl.extension", "crawl.clock", "crawl.scrapy_api"}
    around = {
        (name, module)
        for name, used in modules_and_their_imports().items()
        if not is_core(name) and name not in ("__init__", "settings", "parsers")
        for module in used
        if is_core(module) and module not in doors
    }
    assert around == set()


def test_the_policy_imports_neither_scrapy_nor_twisted():
    names = {name for path in (PACKAGE / "policy").glob("*.py") for name in imports_of(path)}
    assert not {name.split(".")[0] for name in names} & {"scrapy", "twisted", "time", "random"}


def test_one_module_knows_scrapys_private_names_and_versions():
    def is_private(name):
        return name.startswith("scrapy.") and "._" in name

    knowing = {
        path.name
        for path in PACKAGE.rglob("*.py")
        if any(map(is_private, imports_of(path)))
        or re.search(r"scrapy\.version_info|(engine|downloader|scraper)\._", path.read_text())
    }
    assert knowing == {"scrapy_api.py"}


def test_one_module_opens_sqlite():
    opening = {
        path.name for path in PACKAGE.rglob("*.py") if "sqlite3.connect(" in path.read_text()
    }
    assert opening == {"sqlite.py"}


def test_no_two_classes_have_the_same_name():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in statements_of(path):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path.relative_to(PACKAGE)))
    # Each module of commands/ has one, as Scrapy's own commands do.
    homes["Command"] = [home for home in homes["Command"] if not home.startswith("commands")]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
