"""Webhooks that hold a message to what each service documents, and keep what a reader would see."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from tests.harness import Reply

SPAN = re.compile(r"(`+)(.*?[^`])\1(?!`)")


def units(text):
    return len(text.encode("utf-16-le")) // 2


class Mock:
    def __init__(self):
        #: Each message that reached the channel.
        self.shown = []
        #: Whatever in them became a mention, a link, a preview or markup.
        self.live = []

    def __call__(self, hit):
        if hit.method != "POST" or hit.headers["Content-Type"] != "application/json":
            return 400
        if urlsplit(hit.path).path != urlsplit(self.path).path:
            return 404
        return self.take(json.loads(hit.body), hit)

    def read_markdown(self, text):
        self.live += re.findall(r"https?://|[*~\[`@]|\|\|", SPAN.sub("", text))
        return SPAN.sub(r"\2", text)


class Slack(Mock):
    path = "/services/T0123ABCD/B0123ABCD/s3cret"

    def take(self, payload, hit):
        if not (text := payload.get("text")):
            return Reply(400, "no_text")
        assert units(text) <= 4000
        self.live += re.findall(r"<.*?>", text)
        if payload.get("parse") != "none" or payload.get("unfurl_media", True):
            self.live += re.findall(r"https?://\S+", text)
        text = self.read_markdown(text)
        self.shown.append(text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
        return Reply(200, "ok", {"Content-Type": "text/html"})


class Discord(Mock):
    path = "/api/webhooks/223704706495545344/s3cret-_"

    def take(self, payload, hit):
        if not (text := payload.get("content")):
            return Reply(400, {"message": "Cannot send an empty message", "code": 50006})
        if units(text) > 2000:
            return Reply(400, {"message": "Invalid Form Body", "code": 50035})
        if payload.get("allowed_mentions") != {"parse": []}:
            self.live += re.findall(r"<@.*?>|@everyone", text)
        if not payload.get("flags", 0) & 4:
            self.live += re.findall(r"https?://\S+", text)
        self.shown.append(self.read_markdown(text))
        waits = parse_qs(urlsplit(hit.path).query).get("wait") == ["true"]
        return Reply(200, {"id": "1", "content": text}) if waits else Reply(204, b"")


class Workflow(Mock):
    path = (
        "/powerautomate/automations/direct/workflows/0f3a/triggers/manual/paths/invoke"
        "?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=s3cret"
    )

    def take(self, payload, hit):
        if hit.path != self.path:  # The signature covers the query.
            return 401
        if len(hit.body) <= 28_000:
            self.read_cards(payload)
        return Reply(202, b"")

    def read_cards(self, payload):
        for attachment in payload["attachments"] if payload.get("type") == "message" else ():
            card = attachment["content"]
            assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
            assert (card["type"], card["version"]) == ("AdaptiveCard", "1.2")
            assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
            lines = [block["inlines"] for block in card["body"]]
            assert all(run["type"] == "TextRun" and run["text"] for line in lines for run in line)
            self.shown.append("\n".join("".join(run["text"] for run in line) for line in lines))
            self.live += re.findall(r"\{\{(?:DATE|TIME)", self.shown[-1])


class Strict(Mock):
    """A Slack-compatible service that refuses unknown fields."""

    path = "/hooks/s3cret"

    def take(self, payload, hit):
        if set(payload) != {"text"}:
            return 400
        self.shown.append(payload["text"])
        return Reply(200, {"success": True, "error": None})
