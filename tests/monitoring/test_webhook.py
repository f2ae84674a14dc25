"""Each chat service gets a message that it can show, and only what can have arrived is counted."""

import pytest

from scrapy_resilience.monitoring.digest import Incident, lines, quoted
from scrapy_resilience.monitoring.webhook import Delivery
from tests.harness import Reply
from tests.monitoring.chats import Discord, Slack, Strict, Workflow

SERVICES = [Slack, Discord, Workflow]
HOSTILE = (
    "` <!here> <@1> @everyone [a](https://b.example) *c* &lt; {{{DATE(2017-02-14T06:00:00Z)}} \\"
)
LOGIN_PAGE = Reply(200, "\ufeff\n<!DOCTYPE html><title>Sign in</title>")
UNCONFIRMED = "HTTP 200, but the body does not confirm the message"


def deliver(url, text="Spider `shop`"):
    delivery = Delivery(url, text)
    delivery.join()
    return delivery.problem


@pytest.mark.parametrize("service", SERVICES)
def test_a_servers_text_is_shown_as_text(serve, service):
    chat = service()
    message = f"Spider {quoted('')} {quoted(HOSTILE)}\nOpen: {quoted('https://a.example')}"
    assert deliver(serve(chat).url + chat.path, message) is None
    first, second = chat.shown[0].replace("\N{ZERO WIDTH SPACE}", "").split("\n")
    assert first.endswith(HOSTILE.replace("`", "'"))
    assert (second, chat.live) == ("Open: https://a.example", [])


@pytest.mark.parametrize("letter", ["&", "\N{SPIDER}"], ids=ascii)
@pytest.mark.parametrize("service", SERVICES)
def test_the_longest_message_fits_and_keeps_its_lines_and_counts(serve, service, letter):
    chat, long = service(), letter * 1000
    events = {f"{e.name}{n}{long}": (e, quoted(long)) for e in Incident for n in range(12)}
    message = [f"Spider {quoted(long)}", *lines(events, str), f"See: {quoted(long, longest=1000)}"]
    assert deliver(serve(chat).url + chat.path, "\n".join(message)) is None
    assert chat.shown[0].count("and 7 more\n") == len(Incident)
    assert "OPENED4" in chat.shown[0]
    assert chat.live == []


def test_another_service_gets_text_alone(serve):
    chat = Strict()
    assert deliver(serve(chat).url + chat.path, quoted("<a>")) is None
    assert chat.shown == ["`&lt;a&gt;`"]


def test_discords_slack_address_leads_to_the_same_thread(serve):
    hook = serve(Discord())
    assert deliver(f"{hook.url}{Discord.path}/slack?wait=false&thread_id=7") is None
    assert hook.hits[0].path == f"{Discord.path}?thread_id=7&wait=true"


@pytest.mark.parametrize(
    ("service", "reply", "problem"),
    [
        (Slack, Reply(302, headers={"Location": "/"}), "HTTP 302"),
        (Slack, Reply(410, "channel_is_archived"), "HTTP 410"),
        (Slack, Reply(200, "invalid_payload"), UNCONFIRMED),
        (Discord, Reply(200, {"message": "Unknown Webhook"}), UNCONFIRMED),
        (Discord, Reply(204, b""), UNCONFIRMED.replace("200", "204")),
        (Workflow, Reply(307, headers={"Location": "/"}), "HTTP 307"),
        (Workflow, LOGIN_PAGE, UNCONFIRMED),
        (Strict, LOGIN_PAGE, UNCONFIRMED),
        (Strict, Reply(200, {"ok": False}), UNCONFIRMED),
        (Strict, Reply(200, {"success": False}), UNCONFIRMED),
        (Strict, Reply(200, {"error": "no hook at /hooks/s3cret"}), UNCONFIRMED),
        (Strict, Reply(200, {"errcode": 0}), None),
        (Strict, Reply(204, b""), None),
    ],
)
def test_a_message_is_sent_only_if_the_answer_allows_it(serve, service, reply, problem):
    hook = serve(lambda hit: reply)
    assert deliver(hook.url + service.path) == problem
    assert len(hook.hits) == 1
