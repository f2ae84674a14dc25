"""The records themselves."""

import base64
import dataclasses
import pickle

import pytest

from scrapy_resilience.diagnosis import Diagnosis, Kind, RateLimit
from tests.diagnosis.build import counters, read

#: As version 1 of a JOBDIR holds a diagnosis in the meta of a queued request.
PICKLED = """
gASViAAAAAAAAACMIXNjcmFweV9yZXNpbGllbmNlLmRpYWdub3Npcy5tb2RlbJSMCURpYWdub3Npc5STlCmBlF2UKGgAjARL
aW5klJOUjAVxdW90YZSFlFKUTa0BTk5OTmgAjAlSYXRlTGltaXSUk5QpgZRdlChLCUsASx5OjACUiYhlYilOTk6JiYmJiYmI
ZWIu
"""


def test_a_diagnosis_in_a_stored_job_opens_whole():
    assert pickle.loads(base64.b64decode(PICKLED)) == Diagnosis(
        kind=Kind.QUOTA, status=429, rate_limit=RateLimit(9, 0, 30), cancelled=True
    )


def test_a_success_is_like_a_record_built_by_name():
    found = read(200, {**counters(9, 8, 30), "X-Request-Id": "a"})
    window = RateLimit(9, 8, 30, name="x-ratelimit")
    built = Diagnosis(
        kind=Kind.OK, status=200, request_id="a", rate_limit=window, windows=(window,)
    )
    assert (found, hash(found), dataclasses.asdict(found)) == (
        built,
        hash(built),
        dataclasses.asdict(built),
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.rate_limit.remaining = 0
