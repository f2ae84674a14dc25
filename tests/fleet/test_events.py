from scrapy_resilience.digests import digest
from scrapy_resilience.fleet import events
from scrapy_resilience.fleet.events import Message, Wait


def test_whatever_an_event_is_given_only_allowed_text_is_written():
    data = {"origin": "https://api.example", "new": [{"deep": ("tulip", 1.5, None, "429")}]}
    text = Message(events.ANSWER, "w1", "tulip", 7, "/bot/tulip", data).encode()
    assert "tulip" not in text + Wait("https://api.example on /tulip", 1.0).scope
    assert '"https://api.example"' in text
    assert f'["{digest("tulip")}", 1.5, null, "429"]' in text


def test_a_worker_knows_the_names_that_it_has_used_itself(monkeypatch):
    message = Message(events.CLAIM, "w1", "*.example.com", 7, "/search", {"bucket": "core"})
    text = message.encode().encode()
    monkeypatch.setattr(events, "_names", {})
    assert Message.decode(text, 0.0).route == digest("/search")
    message.encode()
    assert Message.decode(text, 0.0) == message
