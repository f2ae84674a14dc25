"""Responses as Scrapy's download handlers build them."""

import json
from email.utils import formatdate

from scrapy.http import Headers
from scrapy.responsetypes import responsetypes

from scrapy_resilience.diagnosis.responses import _diagnose

NOW = 1_780_000_000
URL = "https://api.example.com/v1/things"


def response(status=200, headers=(), body=b"", url=URL, **options):
    pairs = headers.items() if isinstance(headers, dict) else headers
    headers = Headers([(name, v if isinstance(v, bytes) else str(v)) for name, v in pairs])
    if isinstance(body, (dict, list)):
        body = json.dumps(body)
    if isinstance(body, str):
        body = body.encode()
    cls = responsetypes.from_args(headers=headers, url=url, body=body)
    return cls(url, status=status, headers=headers, body=body, **options)


def read(*args, now=NOW, **kwargs):
    """Diagnose without the safety net of diagnose(), so that a fault fails its test."""
    return _diagnose(response(*args, **kwargs), now)


def http_date(offset=0):
    return formatdate(NOW + offset, usegmt=True)


def counters(limit, remaining, reset=None):
    values = {"Limit": limit, "Remaining": remaining, "Reset": reset}
    return {f"X-RateLimit-{name}": value for name, value in values.items() if value is not None}
