from tests.harness.runner import (
    Pages,
    crawl,
    eventually,
    scrapy_command,
    start_command,
    start_crawl,
)
from tests.harness.site import Site, free_port
from worlds.messages import DROP, HANG, REFUSE, UNRESOLVED, Reply

__all__ = [
    "DROP",
    "HANG",
    "REFUSE",
    "UNRESOLVED",
    "Pages",
    "Reply",
    "Site",
    "crawl",
    "eventually",
    "free_port",
    "scrapy_command",
    "start_command",
    "start_crawl",
]
