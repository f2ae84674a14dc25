"""What a redirect's target is for, told from its address alone."""

from __future__ import annotations

import re
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from scrapy_resilience.diagnosis.challenges import challenge_at
from scrapy_resilience.diagnosis.vendors import plain
from scrapy_resilience.patterns import regex

StandIn = Literal["login", "maintenance", "block"]

_MAX_ADDRESS_LENGTH = 4096

# Names are matched whole, in the spelling of plain(): "sign-in" and "SignIn" are "signin".
_PAGES: dict[StandIn, re.Pattern[str]] = {
    "block": regex(
        r"(?:ip|access|request|user|bot)?(?:blocked|banned)(?:page)?|(?:ip|bot)(?:ban|block)|blockpage"
        r"|(?:show|validate|re|h|px)?captcha(?:page|challenge|check)?|accessdenied|forbidden"
        r"|areyou(?:a?human|arobot|abot)|(?:bot|robot|human)(?:check|verification|detected)"
        r"|verifyhuman|antibot|antispider|unusualtraffic|ratelimit(?:ed|exceeded)|toomanyrequests"
        r"|error(?:403|429)"
        r"|gesperrt|zugriffverweigert|bloqu(?:e|é|eado)|acc[eè]srefus[eé]|accesodenegado"
        r"|acessonegado|bloccato|accessonegato|geblokkeerd|zablokowan[oy]"
    ),
    "maintenance": regex(
        r"(?:site|under|downfor|scheduled|system|en|em|in)?(?:maintenance|maintainance"
        r"|mantenimiento|manuten[cç][aã]o|manutenzione|wartung(?:sarbeiten|smodus|sseite)?"
        r"|onderhoud)(?:page|mode)?|(?:site|app)offline|sitedown|outage|przerwatechniczna"
        r"|(?:service|temporarily|site)unavailable|bakimda|техработы|メンテナンス|系统维护|점검"
    ),
    "login": regex(
        r"(?:wp|user|member|customer|account|service|sso|special(?:user)?|do|show)?"
        r"(?:log[io]n|sign[io]n)(?:page|form|required)?|authwall|sessionexpired|sessiontimeout"
        r"|einloggen|anmelden|(?:se)?connexion|seconnecter|identification|iniciarsesi[oó]n"
        r"|iniciodesesi[oó]n|entrar|ingresar|accedi|inloggen|aanmelden|logowanie|zaloguj|logga?inn?"
        r"|kirjaudu|prihlaseni|bejelentkezes|autentificare|giri[sş](?:yap)?|masuk|dangnhap|vhod"
        r"|вход|войти|ログイン|登录|登入|로그인"
    ),
}
NOTICES: tuple[StandIn, ...] = ("block", "maintenance")
#: A login page only if it is told where to return to.
_GATE = regex(
    r"auth(?:enticat(?:e|ion)|ori[sz]e)?|sso|sessions?|(?:my)?account|anmeldung|acc?esso|acceso"
)
_RETURN = regex(
    r"next|continue|back|goto|dest(?:ination)?|service|camefrom|(?:return|redirect|callback)\w*"
)
#: A site keeps its notices near its root, or under one of these. "/cars/maintenance" is content.
_PLUMBING = regex(
    r"[a-z]{2}|(?:en|de|fr|es|pt|it|nl|zh)[a-z]{2}|errors?|errorpages?|static|system|public"
    r"|splashui|security|home"
)
#: Sections in which "login" is what a page is about.
_CONTENT = regex(
    r"blog|docs?|documentation|help|faq|support|wiki|news|articles?|posts?|tags?|tagged|topics?"
    r"|categor(?:y|ies)|products?|questions|guides?|reference|search|tree|blob|packages?|words?"
)
_ROUTING = frozenset(
    {"action", "route", "controller", "page", "view", "do", "mode", "title", "act"}
)
_HOSTS: dict[StandIn, re.Pattern[str]] = {
    "block": regex(r"(?:captcha|blocked)\..+\..+|validate\.perfdrive\.com|.+\.queue-it\.net"),
    "maintenance": regex(r"(?:maintenance|wartung|sorry)\..+\..+"),
    "login": regex(r"(?:log[io]n|signin|sso|auth|idp|passport)\.[^.]{4,}\..+"),
}


def purpose_of(location: str) -> StandIn | None:
    """Say whether ``location``, a URL or a path, is a page that stands in for another."""
    location = location[:_MAX_ADDRESS_LENGTH]
    try:
        url = urlsplit(location)
    except ValueError:
        return None
    query = {plain(name): value for name, value in parse_qsl(url.query)}
    segments = [unquote(each.partition(";")[0]) for each in url.path.split("/") if each]
    sorry = segments[:1] == ["sorry"] and (len(segments) == 1 or "continue" in query)
    if sorry or challenge_at(location):
        return "block"
    if "samlrequest" in query or {"clientid", "responsetype"} <= query.keys():
        return "login"
    routes = [segments, url.fragment.partition("?")[0].split("/")[1:]]
    routes += [value.split("/") for name, value in query.items() if name in _ROUTING]
    returns = any(map(_RETURN.fullmatch, query))
    for route in routes:
        if purpose := _purpose_of_route(route, returns=returns):
            return purpose
    host = url.hostname or ""
    return next((purpose for purpose, name in _HOSTS.items() if name.fullmatch(host)), None)


def _purpose_of_route(segments: list[str], *, returns: bool) -> StandIn | None:
    names = [plain(segment.partition(".")[0]) for segment in segments]
    if names[-1:] in (["index"], ["default"]):
        names.pop()
    if not names:
        return None
    if all(map(_PLUMBING.fullmatch, names[:-1])):
        for purpose in NOTICES:
            if _PAGES[purpose].fullmatch(names[-1]):
                return purpose
    for name in names:
        if _PAGES["login"].fullmatch(name) or (returns and _GATE.fullmatch(name)):
            return "login"
        if _CONTENT.fullmatch(name) and not returns:
            break
    return None
