"""The cheap look at a successful response: is it an API's error in disguise?"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from scrapy.http import Response

from scrapy_resilience.diagnosis import vendors
from scrapy_resilience.diagnosis.bodies import ErrorBody
from scrapy_resilience.diagnosis.documents import decode
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.vendors import Meaning, Vendor, plain, vendor_of_error

#: A larger successful body is data, and is never parsed.
MAX_ENVELOPE_BYTES = 16 * 1024
_LOOK_BYTES = 192
#: From a vendor that sends its errors as 200, a body this small is parsed without a hint of one.
_MAX_TERSE_BYTES = 512

_ERROR_HINT = re.compile(
    rb'"(?:err(?:or)?_?(?:s|[cC]ode|message)?"\s*:\s*(?:\[\s*)?[{"1-9-]'
    rb'|(?:ok|success)"\s*:\s*false|status"\s*:\s*"(?:error|fail|OVER_|0",\s*"info"))'
)
_ERROR_MEMBERS = frozenset({"error", "errors", "errorcode", "errcode", "errormessage"})
#: Members that an error may have without being data.
_ENVELOPE_MEMBERS = _ERROR_MEMBERS | {
    *("ok", "success", "status", "statuscode", "code", "message", "msg", "errmsg", "detail"),
    *("details", "description", "errordescription", "extensions", "meta", "requestid", "traceid"),
    *("timestamp", "retryafter", "warnings", "warning", "servedby", "docref", "responsemetadata"),
}
_GRAPHQL_MEMBERS = frozenset({"errors", "data", "extensions"})
_GRAPHQL_ERROR_MEMBERS = frozenset({"message", "locations", "path", "extensions", "type", "code"})


def error_envelope(
    response: Response, body: bytes, headers: ResponseHeaders, vendor: Vendor
) -> ErrorBody | None:
    """The body, if it is a small JSON object that reports an error and holds no data."""
    is_terse = vendor.fails_with_200 and len(body) <= _MAX_TERSE_BYTES
    if not is_terse and (
        len(body) > MAX_ENVELOPE_BYTES or not _ERROR_HINT.search(body, 0, _LOOK_BYTES)
    ):
        return None
    content_type = headers.get("content_type")
    error = ErrorBody(decode(body, content_type), content_type, response.status)
    if not isinstance(error.document, dict):
        return None
    members = {plain(name): value for name, value in error.document.items()}
    if members.get("ok") is True or members.get("success") is True:
        return None
    if members.get("ok") is False and _is_from_slack(headers, vendor):
        return error
    others = [value for name, value in members.items() if name not in _ENVELOPE_MEMBERS]
    # Beside a code that its vendor documents, a plain value such as an ID is not data.
    if _by_vendors_code(error, response.url):
        return None if any(isinstance(each, dict | list) and each for each in others) else error
    reports_error = (
        any(members.get(name) for name in _ERROR_MEMBERS)
        or members.get("ok", members.get("success")) is False
        or str(members.get("status")).startswith(("error", "fail", "OVER_"))
    )
    return error if reports_error and not any(map(_holds_data, others)) else None


def _holds_data(value: Any) -> bool:
    if isinstance(value, dict):  # GraphQL leaves a null for each field that failed.
        return any(member is not None for member in value.values())
    return value not in (None, [], "")


def _is_from_slack(headers: ResponseHeaders, vendor: Vendor) -> bool:
    return vendor is vendors.SLACK or headers.has(b"X-Slack-Req-Id")


def meaning_of_envelope(
    error: ErrorBody, headers: ResponseHeaders, vendor: Vendor, url: str
) -> Meaning | None:
    """What the envelope means, if it bears an unmistakable signature."""
    document = error.document
    codes = [plain(code) for code in error.codes()]
    if document.get("ok") is False and _is_from_slack(headers, vendor):
        return vendors.SLACK.codes.get(codes[0], vendors.PERMANENT) if codes else None
    if _is_from_mediawiki(error):
        return _first_known(codes, vendors.MEDIAWIKI.codes)
    if _is_graphql(document):
        message = next(iter(error.messages()), "")
        starts = filter(message.startswith, vendors.GRAPHQL_MESSAGES)
        return _first_known(codes, vendors.GRAPHQL_CODES) or _first_known(
            starts, vendors.GRAPHQL_MESSAGES
        )
    if document.keys() == {"error"} and codes[:1] == ["429"]:
        return vendors.LIMITED
    return _by_vendors_code(error, url)


def _by_vendors_code(error: ErrorBody, url: str) -> Meaning | None:
    vendor = vendor_of_error(url, error.member)
    if not vendor.fails_with_200:
        return None
    return _first_known(map(plain, error.codes(vendor.code_member)), vendor.codes)


def _first_known(keys: Iterable[str], meanings: Mapping[str, Meaning]) -> Meaning | None:
    return next((meanings[key] for key in keys if key in meanings), None)


def _is_graphql(document: dict[str, Any]) -> bool:
    errors = document.get("errors")
    return (
        document.keys() <= _GRAPHQL_MEMBERS
        and isinstance(errors, list)
        and all(
            isinstance(each, dict) and "message" in each and each.keys() <= _GRAPHQL_ERROR_MEMBERS
            for each in errors
        )
    )


def _is_from_mediawiki(error: ErrorBody) -> bool:
    return error.codes()[:1] == ["maxlag"] or bool(
        error.member("code") and (error.member("info") or error.member("module"))
    )
