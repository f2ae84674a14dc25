"""The app behind nginx, HAProxy and Apache. It needs only the standard library."""

import json
import time


def app(mean_seconds=0.0):
    def respond(environ, start_response):
        n = int(environ["PATH_INFO"].rpartition("/")[2])
        # From half the mean to one and a half. Steps of the golden ratio cover that range evenly,
        # so the total is the same in every run and the ideal time holds.
        time.sleep(mean_seconds * (0.5 + n * 0.618034 % 1))
        body = json.dumps({"n": n}).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        start_response("200 OK", headers)
        return [body]

    return respond
