"""The cheap look at a successful response: is it an API's error in disguise?"""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote_plus

from scrapy.http import Response

from scrapy_resilience.diagnosis import vendors
from scrapy_resilience.diagnosis.bodies import ErrorBody, listed, read_error
from scrapy_resilience.diagnosis.documents import decode, parse
from scrapy_resilience.diagnosis.headers import ResponseHeaders
from scrapy_resilience.diagnosis.messages import said_in
from scrapy_resilience.diagnosis.model import MAX_CODE_LENGTH, REFUSALS
from scrapy_resilience.diagnosis.vendors import Meaning, Vendor, first_known, plain, vendor_of_error
from scrapy_resilience.patterns import regex

#: A larger successful body is data, and is never parsed.
MAX_ENVELOPE_BYTES = 16 * 1024
_LOOK_BYTES = 192
#: A body this small is parsed on a faint hint, or on none from a vendor that sends errors as 200.
_MAX_TERSE_BYTES = 1024

# These are searched in lower case.
_ERROR_HINT = regex(
    rb'"(?:err(?:or)?_?(?:s|code|message)?"\s*:\s*(?:\[\s*)?[{"t1-9-]'
    rb'|(?:ok|success)"\s*:\s*"?false|status"\s*:\s*"(?:error|fail|over_))'
)
_FAINT_HINT = regex(
    rb'"(?:(?:(?:status|ret|result|response)_?)?(?:code|status)|stat|ret|errno|success)"\s*:\s*'
    rb'(?!"?(?:200|ok|succ|true|1\b)|\s|0)|"(?:result|response)"\s*:\s*(?:"[ef]|f)'
    rb'|"(?:note|information)"\s*:\s*"(?:thank|we )'
)
#: How each of those begins. Most data has none of them, and this is several times as quick.
_ANY_HINT = regex(rb'"(?:err|ok"|success"|stat|code"|re[st]|note"|information")')
# Members' names are in the spelling of plain().
_ERROR_MEMBERS = frozenset({"error", "errors", "errorcode", "errcode", "errno", "errormessage"})
#: Members that say whether a call worked.
_OUTCOME = regex(
    r"(?:is)?(?:ok|success)|(?:status|ret|result|response|http|info)?(?:code|status)"
    r"|stat|ret|result|response"
)
_FAILED = regex(
    r"false|err(?:or)?|fail(?:ed|ure)?|n(?:ot)?ok|ko|(?:request_)?(?:not_processed|denied|rejected)"
    r"|-\d+|(?!2\d\d$|1$)[1-9]\d*"
)
_WORKED = regex(r"true|ok|success|2\d\d")
#: Members that an error may have without being data: its words, its trace, the budget, and the
#: request said back. Not an ID, a name or a URL, which make it the record of some other failure.
_ENVELOPE = regex(
    r"err(?:ors?)?(?:code|no|status|type|name|id|info|text|details?|description)?"
    r"|(?:err|error|status|ret|result|response)?(?:message|msg)s?|details?|description|reason"
    r"|info|information|note|extensions|meta|(?:has)?warnings?|responsemetadata|servedby"
    r"|(?:request|trace|correlation|log)id|(?:server|response)?time|timestamp|ts|ttl"
    r"|(?:api)?version|jsonrpc"
    r"|doc(?:s|ref|umentation)(?:url)?|termsofuse|help|retry\w*|wait|(?:rate)?limit|remaining"
    r"|reset\w{0,4}|quota|get|query|parameters|paging|ip"
)
_ERROR_TYPE = regex(r"err|exception|limit|quota|throttl|^$", re.I)
#: A message about something other than this request, as "Payment failed: daily limit reached" is.
_REPORTED = regex(r"\b(?!request|call|query|api)\w+ (?:failed|declined)\b|\bupstream", re.I)
#: Members of an error that was logged, and is now listed as data.
_LOGGED = regex(r"id|count|level|occurr\w+|(?:created|updated|first|last)\w*")
#: Paths whose answer tells how something else fared, or what an error means.
_REPORT_PATH = regex(
    r"\w+://[^?#]+/(?:(?:status|health\w*|(?:last.?)?errors?|logs?|429)(?:[/.?]|$)"
    r"|(?:job|task|run|build|operation|export|import|batche)s?/[^/?#]*\d)"
    r"|.*[?&](?:job|task|run)_?[iI]d="
)
_GRAPHQL_MEMBERS = frozenset({"errors", "data", "extensions"})
_GRAPHQL_ERROR_MEMBERS = frozenset({"message", "locations", "path", "extensions", "type", "code"})


def error_envelope(
    response: Response, body: bytes, headers: ResponseHeaders, vendor: Vendor
) -> ErrorBody | None:
    """The body, if it is a small JSON object that may report an error and holds no data."""
    start = body[:_LOOK_BYTES].lower()
    if len(body) > MAX_ENVELOPE_BYTES or not (vendor.fails_with_200 or _ANY_HINT.search(start)):
        return None
    faint = len(body) <= _MAX_TERSE_BYTES and (vendor.fails_with_200 or _FAINT_HINT.search(start))
    if not (faint or _ERROR_HINT.search(start)):
        return None
    content_type = headers.get("content_type")
    document, _ = parse(decode(body, content_type))
    members = {plain(k): v for k, v in document.items()} if isinstance(document, dict) else {}
    if not members or members.get("ok") is True or members.get("success") is True:
        return None
    data = [value for name, value in members.items() if _is_data(name, value, members)]
    is_slacks = members.get("ok") is False and _is_from_slack(headers, vendor)
    if data and not (is_slacks or vendor.fails_with_200):
        return None
    error = read_error(body, content_type, response.status)
    # Beside a code that its vendor documents, a plain value such as an ID is not data.
    is_plain = not any(isinstance(each, dict | list) for each in data)
    if is_slacks or (is_plain and _by_vendors_code(error, response.url)):
        return error
    return error if not data and _reports_error(members) else None


def _is_data(name: str, value: Any, members: dict[str, Any]) -> bool:
    if name in ("result", "response") and not isinstance(value, str):
        return _holds_data(value)
    if name == "type":  # Of the error, or of a record.
        return isinstance(value, str) and not _ERROR_TYPE.search(value)
    if name == "id":
        return "jsonrpc" not in members
    return _holds_data(value) and not (_OUTCOME.fullmatch(name) or _ENVELOPE.fullmatch(name))


def _reports_error(members: dict[str, Any]) -> bool:
    outcomes = [str(value).lower() for name, value in members.items() if _OUTCOME.fullmatch(name)]
    if any(map(_WORKED.fullmatch, outcomes)):
        return False
    status = members.get("status")
    if isinstance(status, dict):
        outcomes += [str(v) for name, v in status.items() if name.endswith(("code", "value"))]
    return bool(
        any(map(_FAILED.fullmatch, outcomes))
        or any(members.get(name) and members[name] not in ("0", "false") for name in _ERROR_MEMBERS)
        or status == "0"
        or (isinstance(status, str) and vendors.meaning_of_code(status[:MAX_CODE_LENGTH]))
        or vendors.meaning_of_phrase(200, str(members.get("information") or members.get("note")))
    )


def _holds_data(value: Any) -> bool:
    if isinstance(value, dict):  # GraphQL leaves a null for each field that failed.
        return any(member is not None for member in value.values())
    return bool(value)


def _is_from_slack(headers: ResponseHeaders, vendor: Vendor) -> bool:
    return vendor is vendors.SLACK or b"X-Slack-Req-Id" in headers.raw


def meaning_of_envelope(
    error: ErrorBody, headers: ResponseHeaders, vendor: Vendor, url: str
) -> Meaning | None:
    """What the envelope means, if it bears a vendor's signature or says that a budget is spent."""
    document, codes, messages = error.document, error.codes(), error.messages
    if document.get("ok") is False and _is_from_slack(headers, vendor):
        return (first_known(codes[:1], vendors.SLACK.codes) or vendors.PERMANENT) if codes else None
    if _is_from_mediawiki(error) and (known := first_known(codes, vendors.MEDIAWIKI_CODES)):
        return known
    if _is_graphql(document):
        if "maxcostexceeded" in map(plain, codes):  # Shopify
            return vendors.PERMANENT
        if messages and messages[0].startswith(vendors.GRAPHQL_FAULTS):
            return vendors.TRANSIENT
        return _refusal(codes, [] if _lists_errors(error) else messages)
    if known := _by_vendors_code(error, url):
        return known
    if _is_report(error, url):
        return None
    # The code inside an error may be quoted from a manual, unless more than that says "failed".
    has_outcome = any(_OUTCOME.fullmatch(plain(name)) for name in document)
    is_quoted = not has_outcome and not set(messages) <= set(codes) and "429" not in codes
    return _refusal([] if is_quoted else codes, messages)


def _refusal(codes: list[str], messages: list[str]) -> Meaning | None:
    codes, messages = codes[:8], messages[:8]
    if known := vendors.meaning_of_phrase(200, " ".join(messages)):
        return known
    for meaning in map(vendors.meaning_of_code, codes):
        if meaning and meaning.kind in REFUSALS:
            return meaning
    said = said_in(*messages)
    if said.no_credit and said.period != "short":
        return vendors.QUOTA
    return vendors.LIMITED if said.limited or said.no_credit or "429" in codes else None


def _is_report(error: ErrorBody, url: str) -> bool:
    """Whether the failure is another's, or its words are only those that the URL asked about."""
    asked = re.split("[/?&=]", unquote_plus(url))[3:]
    return bool(
        _REPORT_PATH.match(url)
        or _lists_errors(error)
        or any(map(_REPORTED.search, error.messages))
        or said_in(*asked).limited
    )


def _lists_errors(error: ErrorBody) -> bool:
    """Whether the errors are what was asked for: several different ones, or a logged one."""
    entries = listed(error.member("errors") or error.member("error"))
    names = (plain(name) for each in entries if isinstance(each, dict) for name in each)
    texts = {str(each.get("message") if isinstance(each, dict) else each) for each in entries}
    return len(texts) > 1 or any(map(_LOGGED.fullmatch, names))


def _by_vendors_code(error: ErrorBody, url: str) -> Meaning | None:
    vendor = vendor_of_error(url, error.member)
    codes = error.codes(vendor.code_member) if vendor.fails_with_200 else []
    return first_known(codes, vendor.codes)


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
