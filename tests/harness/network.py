"""The virtual sites of one test, and the time that passes for them from one crawl to the next."""

import itertools
from urllib.parse import urlsplit

from tests.harness.site import VirtualSite
from worlds.clock import START
from worlds.messages import REFUSE, UNRESOLVED


def address_of(url):
    parts = urlsplit(url if "//" in url else f"http://{url}")
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_number(host):
    return host.replace(".", "").isdigit()


class Network:
    #: That of the running test, or None if it runs in real time.
    current = None

    def __init__(self):
        #: In epoch seconds.
        self.now = START
        self.sites = {}
        self.ports = itertools.count(8001)

    def serve(self, answer=lambda hit: None, host="127.0.0.1", port=0, scheme="http"):
        """A host with a name gets its scheme's port. One with a number gets a port of its own."""
        port = port or (next(self.ports) if is_number(host) else None)
        site = VirtualSite(answer, f"{scheme}://{host}" + (f":{port}" if port else ""))
        assert address_of(site.url) not in self.sites, f"{site.url} is served already"
        self.sites[address_of(site.url)] = site
        return site

    def sleep(self, seconds):
        """Let time pass between two crawls."""
        self.now += seconds

    def deliver(self, hit):
        """A proxy that is served answers for itself. Any other with a name passes the hit on."""
        host, port = address_of(hit.origin)
        if hit.proxy and ((via := address_of(hit.proxy)) in self.sites or is_number(via[0])):
            (host, port), hit.path = via, hit.origin + hit.path
        if site := self.sites.get((host, port)):
            return site.reply_to(hit)
        exists = is_number(host) or any(host == name for name, _ in self.sites)
        return REFUSE if exists else UNRESOLVED
