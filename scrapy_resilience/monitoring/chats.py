"""What each chat service takes at its webhook, and how it says that a message has arrived.

A message comes in Slack's markup: others' text stands between backticks and holds none itself, and
``&``, ``<`` and ``>`` are entities.
"""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import SplitResult
from xml.sax.saxutils import escape, unescape

from scrapy_resilience.patterns import regex

#: A line's pieces. Those at odd places are quoted.
Line = list[str]
Payload = dict[str, Any]

_PAGE = regex(r"\s*<(!doctype html|html)", re.IGNORECASE)


class Chat:
    """Any service that takes Slack's ``text``. Some refuse a field that they do not know."""

    #: The most that ``size`` may be. Beyond it, Slack splits a message.
    limit = 4000

    def address(self, url: SplitResult) -> SplitResult:
        return url

    def body(self, message: str) -> bytes:
        """The longest quotes are cut until it fits, so that no line and no count is dropped."""
        lines = [[unescape(piece) for piece in line.split("`")] for line in message.split("\n")]
        longest = max((len(quote) for line in lines for quote in line[1::2]), default=0)
        while self.size(payload := self.payload(lines)) > self.limit and longest > 1:
            longest = longest * 9 // 10
            for line in lines:
                line[1::2] = [_cut(quote, longest) for quote in line[1::2]]
        return json.dumps(payload).encode()

    def payload(self, lines: list[Line]) -> Payload:
        return {"text": escape(_markdown(lines))}

    def size(self, payload: Payload) -> int:
        return _utf16_length(payload["text"])

    def confirms(self, answer: str) -> bool:
        """Whether the message can have arrived, by the body of an answer with a 2xx status."""
        fields = _fields(answer)
        denied = fields.get("ok") is False or fields.get("success") is False
        failed = any(fields.get(name) for name in ("error", "errors", "errcode"))
        return not (denied or failed or _PAGE.match(answer))


class Slack(Chat):
    def payload(self, lines: list[Line]) -> Payload:
        # Slack would link a URL even in a code span, and fetch it for a preview.
        inert = {"parse": "none", "unfurl_links": False, "unfurl_media": False}
        return super().payload(lines) | inert

    def confirms(self, answer: str) -> bool:
        return answer.strip() == "ok"


class Discord(Chat):
    limit = 2000
    SUPPRESS_EMBEDS = 1 << 2

    def address(self, url: SplitResult) -> SplitResult:
        # Without ``wait``, Discord reports no error for a message that it did not save. Its
        # Slack-compatible address has no way to forbid mentions.
        kept = [pair for pair in url.query.split("&") if pair.partition("=")[0] not in ("", "wait")]
        path = url.path.rstrip("/").removesuffix("/slack")
        return url._replace(path=path, query="&".join([*kept, "wait=true"]))

    def payload(self, lines: list[Line]) -> Payload:
        inert = {"allowed_mentions": {"parse": []}, "flags": self.SUPPRESS_EMBEDS}
        return {"content": _markdown(lines), **inert}

    def size(self, payload: Payload) -> int:
        return _utf16_length(payload["content"])

    def confirms(self, answer: str) -> bool:
        return "id" in _fields(answer)


class TeamsWorkflow(Chat):
    """It answers 202 before the flow runs, whatever it is sent, and then posts only cards."""

    limit = 28_000

    def payload(self, lines: list[Line]) -> Payload:
        # A TextBlock reads Markdown but has no code spans. A RichTextBlock reads none.
        blocks = [{"type": "RichTextBlock", "inlines": _text_runs(line)} for line in lines]
        card = {"type": "AdaptiveCard", "version": "1.2", "body": blocks}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        return {"type": "message", "attachments": [attachment | {"contentUrl": None}]}

    def size(self, payload: Payload) -> int:
        return len(json.dumps(payload))


#: By path, because the hosts differ between regions and clouds, and Microsoft's have changed.
_BY_PATH: dict[str, Chat] = {
    r"/services/T\w+/B\w+/\w+/?$": Slack(),
    r"/api(/v\d+)?/webhooks/\d{17,}/[\w-]+(/slack)?/?$": Discord(),
    r"/workflows/.+/triggers/manual/paths/invoke/?$": TeamsWorkflow(),
}


def chat_at(url: SplitResult) -> Chat:
    return next((chat for path, chat in _BY_PATH.items() if re.search(path, url.path)), Chat())


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _markdown(lines: list[Line]) -> str:
    # An empty span would pair its backticks with the next one's, and leave that quote outside.
    return "\n".join(
        "".join(f"`{piece or ' '}`" if n % 2 else piece for n, piece in enumerate(line))
        for line in lines
    )


def _text_runs(line: Line) -> list[Payload]:
    # Two braces would begin one of a card's functions, such as {{DATE(...)}}.
    return [
        {
            "type": "TextRun",
            "text": re.sub(r"\{(?=\{)", "{\N{ZERO WIDTH SPACE}", piece),
            "fontType": "Monospace" if n % 2 else "Default",
        }
        for n, piece in enumerate(line)
        if piece
    ]


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _fields(answer: str) -> Payload:
    try:
        document = json.loads(answer)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}
