"""Real sockets that hang, without the wait: the child's clock jumps once they are all that is left.

So timeouts and deadlines can be far longer than anything that load adds.
"""

import json

from scrapy.utils.asyncio import call_later

from worlds import clock

#: Real seconds in which the sockets get to the stage at which they hang.
SETTLING = 0.2


def skip(seconds):
    real_time = clock._real_time
    clock._real_time = lambda: real_time() + seconds
    clock._real_shift += seconds


def skipping(seconds, *moments):
    """Options for a jump at each moment: so many probes have left, and so many been answered."""
    middlewares = json.dumps({f"{__name__}.Skipping": 100})
    return [f"-sDOWNLOADER_MIDDLEWARES={middlewares}", f"-sSKIP={json.dumps([seconds, moments])}"]


class Skipping:
    @classmethod
    def from_crawler(cls, crawler):
        return cls(*json.loads(crawler.settings["SKIP"]))

    def __init__(self, seconds, moments):
        self.seconds, self.moments, self.sent, self.answered = seconds, moments, 0, 0

    def process_request(self, request):
        self.sent += 1
        self.look()

    def process_response(self, request, response):
        self.answered += 1
        self.look()
        return response

    def look(self):
        if [self.sent, self.answered] in self.moments:
            call_later(SETTLING, skip, self.seconds)
