"""Headless Chromium, driven over its DevTools pipe so that no port is opened."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile

from tests.harness import eventually
from tests.monitoring.support import program

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync --remote-debugging-pipe --window-size=1160,900"
)


class Browser:
    def __init__(self, process):
        self.process, self.session, self.calls, self.events = process, {}, 0, []

    def call(self, method, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.calls:
            self.events.append(answer)
        assert "result" in answer, answer
        return answer["result"]

    def receive(self):
        data = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            data += byte
        return json.loads(data)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def type(self, selector, text):
        self.evaluate(
            f"field = document.querySelector({selector!r}); field.focus(); field.select()"
        )
        self.call("Input.insertText", text=text)

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def requested(self):
        urls = [params["request"]["url"] for params in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def errors(self):
        return self.seen("Runtime.exceptionThrown", "Log.entryAdded")


@contextlib.contextmanager
def open_page(path):
    command = [program("chromium", "chromium-browser", "google-chrome"), *FLAGS.split()]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium reads its commands from descriptor 3 and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh"]
        with subprocess.Popen(
            [*shell, *command, f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                yield navigate(Browser(process), path.as_uri())
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def navigate(browser, url):
    target = browser.call("Target.createTarget", url="about:blank")
    browser.session = browser.call("Target.attachToTarget", flatten=True, **target)
    for domain in ("Runtime", "Network", "Log"):
        browser.call(f"{domain}.enable")
    browser.call("Page.navigate", url=url)
    state = "[location.protocol, document.readyState]"
    eventually(lambda: browser.evaluate(state) == ["file:", "complete"])
    return browser
