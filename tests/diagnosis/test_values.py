import pytest

from scrapy_resilience.diagnosis.values import parse_duration

DURATIONS = {"500ms": 0.5, "1.5s": 1.5, "2m30s": 150, "hour": 3600, " 10 Minutes": 600, "s": 1}
DURATIONS |= {"daily": 86400, "90": 90, "0": 0}


@pytest.mark.parametrize(("text", "seconds"), DURATIONS.items())
def test_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5s", "5 parsecs", "nan", "inf", "1e99", "1.s2"])
def test_no_duration(text):
    assert parse_duration(text) is None
