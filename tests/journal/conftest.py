import json
import os
import sqlite3
from contextlib import closing, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
from scrapy.cmdline import ScrapyArgumentParser
from scrapy.settings import Settings

from scrapy_resilience.commands import failures, report
from tests.harness import start_command
from tests.harness.runner import ADDON, LIGHT, REACTORS, Result


class Project:
    """A Scrapy project in the current folder, with the spiders of spiders.py."""

    folder = Path(".scrapy/resilience")

    def __init__(self):
        Path("scrapy.cfg").write_text("[settings]\ndefault = project_settings\n")
        self.outputs = 0
        self.configure()

    def configure(self, **settings):
        reactor = REACTORS[os.environ.get("TEST_REACTOR", "asyncio")]
        base = {"SPIDER_MODULES": ["tests.journal.spiders"], "RETRY_TIMES": 0, **LIGHT}
        self.modules = (base | settings)["SPIDER_MODULES"]
        lines = [f"{name} = {v!r}" for name, v in {**ADDON, **reactor, **base, **settings}.items()]
        Path("project_settings.py").write_text("\n".join(lines))

    def start(self, command, spider, *options, stdin="", **arguments):
        """Start a crawl or a replay. Its result's items are those that it wrote to ``-o``."""
        self.outputs += 1
        output = Path(f"items-{self.outputs}.jsonl")
        pairs = [f"-a{name}={value}" for name, value in arguments.items()]
        run = start_command(command, spider, "-o", output, *options, *pairs, stdin=stdin)
        wait = run.wait

        def wait_for_items():
            result = wait()
            lines = output.read_text().splitlines() if output.exists() else []
            result.items = [json.loads(line) for line in lines]
            return result

        run.wait = wait_for_items
        return run

    def crawl(self, *options, **arguments):
        return self.start("crawl", *options, **arguments).wait()

    def replay(self, *options, **arguments):
        return self.start("replay", *options, **arguments).wait()

    def failures(self, *options):
        return self.run(failures, *options)

    def report(self, *options):
        assert self.run(report, "-o", "report.html", *options).exit_code == 0
        return Path("report.html").read_text()

    def run(self, module, *options):
        """Run a command in this process, which is much cheaper. It cannot crawl or export."""
        command, parser = module.Command(), ScrapyArgumentParser()
        settings = {"RESILIENCE_JOURNAL": self.folder, "SPIDER_MODULES": self.modules}
        command.settings = Settings(settings)
        command.add_options(parser)
        opts, args = parser.parse_known_args(list(map(str, options)))
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as log:
            command.run(args, opts)
        print(out.getvalue(), log.getvalue())  # pytest shows it if the test fails
        return Result(command.exitcode, out.getvalue(), log.getvalue())

    def passes(self, run="last"):
        checked = self.failures("--check", "--run", run)
        says_so = "No request lost." in checked.out or "No new loss." in checked.out
        assert (checked.exit_code == 0) == says_so
        return checked.exit_code == 0

    def gaps(self, *options):
        return [gap["kind"] for gap in json.loads(self.failures("--json", *options).out)["gaps"]]

    def lost(self, *options):
        return json.loads(self.failures("--json", *options).out)["requests"]

    def journal(self, spider):
        return self.folder / f"{spider}.sqlite3"

    def sql(self, spider, statement, *parameters):
        with closing(sqlite3.connect(self.journal(spider))) as db, db:
            return db.execute(statement, parameters).fetchall()

    def written(self):
        return b"".join(path.read_bytes() for path in self.folder.iterdir())


@pytest.fixture
def project():
    # A rewritten settings file may keep its size and its second, which is all that Python checks.
    Path("__pycache__").touch()
    return Project()


@pytest.fixture
def flaky(serve):
    """Start a site whose paths in ``site.broken`` answer with that status until removed."""

    def start(broken, answer=lambda hit: None):
        site = serve(lambda hit: site.broken.get(hit.path.partition("?")[0]) or answer(hit))
        site.broken = dict(broken)

        def mend():
            site.broken.clear()
            site.hits.clear()

        site.mend = mend
        return site

    return start
