import pytest

from tests.diagnosis.build import read

HTML = {"Content-Type": "text/html"}


def page(title="example.com", body="", head=""):
    return (
        f"<!doctype html><html><head><title>{title}</title>{head}</head><body>{body}</body></html>"
    )


CHALLENGES = [
    (
        "cloudflare",
        page("Just a moment...", f"<script>window._cf_chl_opt={{a:'{'x' * 20_000}'}}</script>"),
    ),
    ("cloudflare", page("Un instant…", "<script>window._cf_chl_opt={}</script>")),
    ("datadome", page(body="<script>var dd={'host':'geo.captcha-delivery.com'}</script>")),
    (
        "aws_waf",
        page(
            head="<script>window.gokuProps={}</script>"
            '<script src="https://a.b.token.awswaf.com/challenge.js"></script>'
        ),
    ),
    ("akamai", page(body='<script>post("/_sec/verify",{"bm-verify":"x"})</script>')),
    ("akamai", page(body='<iframe id="sec-cpt-if" src="/_sec/cp_challenge/a.htm"></iframe>')),
    (
        "akamai",
        "<HTML><HEAD>\n<TITLE>Access Denied</TITLE></HEAD><BODY>"
        "Reference&#32;&#35;18&#46;1a&#46;2b</BODY></HTML>",
    ),
    ("vercel", page("Vercel Security Checkpoint", "<p>We're verifying your browser</p>")),
    (
        "anubis",
        page(
            "Dein Browser wird geprüft!",
            f"<p>{'Why you see this. ' * 80}</p><script>{'x' * 20_000}</script>",
            '<link rel="stylesheet" href="/.within.website/x/xess/xess.css">'
            '<script id="anubis_challenge" type="application/json">{}</script>',
        ),
    ),
    ("fastly", page("Client Challenge", '<script src="/_fs-ch-1T1w/script.js"></script>')),
    (
        "imperva",
        '<html><head><META NAME="robots" CONTENT="noindex,nofollow">'
        '<script src="/_Incapsula_Resource?SWJIYLWA=1"></script><body></body></html>',
    ),
    ("perimeterx", page("Access to this page has been denied", '<div id="px-captcha"></div>')),
]


@pytest.mark.parametrize("status", [200, 202, 403, 429, 503])
@pytest.mark.parametrize(("vendor", "body"), CHALLENGES, ids=[each[0] for each in CHALLENGES])
def test_challenge_page(status, vendor, body):
    found = read(status, HTML, body)
    assert (found.kind, found.vendor, found.explicit) == ("blocked", vendor, True)


@pytest.mark.parametrize("status", [200, 202, 307, 405, 429, 503])
@pytest.mark.parametrize(
    ("vendor", "headers"),
    [
        ("cloudflare", {"cf-mitigated": "challenge"}),
        ("aws_waf", {"x-amzn-waf-action": "captcha"}),
        ("vercel", {"x-vercel-mitigated": "challenge"}),
        ("datadome", {"x-dd-b": "1"}),
    ],
)
def test_challenge_header(status, vendor, headers):
    found = read(status, headers)
    assert (found.kind, found.vendor) == ("blocked", vendor)


@pytest.mark.parametrize(
    ("location", "vendor"),
    [
        ("https://geo.captcha-delivery.com/captcha/?cid=1", "datadome"),
        ("/cdn-cgi/challenge-platform/h/b", "cloudflare"),
        ("https://example.com/_sec/cp_challenge/a.htm", "akamai"),
        ("https://a.captcha.awswaf.com/", "aws_waf"),
        ("/.well-known/vercel/security/challenge", "vercel"),
        ("https://anubis.example.com/.within.website/?redir=a", "anubis"),
        ("/blog/captcha-delivery.com", None),
        ("/login?next=//geo.captcha-delivery.com/", None),
        ("https://captcha-delivery.com.example.org/", None),
        ("/challenge/2026", None),
    ],
)
def test_redirect(location, vendor):
    found = read(302, {"Location": location})
    assert (found.kind, found.vendor) == ("blocked" if vendor else "ok", vendor)


def test_datadomes_header_does_not_outweigh_content():
    assert read(200, {"x-dd-b": "1"}, page(body="<p>Shoes</p>" * 1000)).kind == "ok"


def test_a_followed_redirect():
    assert read(200, HTML, page(), "https://geo.captcha-delivery.com/captcha/").vendor == "datadome"


@pytest.mark.parametrize(
    ("status", "body", "kind", "vendor"),
    [
        (403, {"url": "https://geo.captcha-delivery.com/captcha/?c=1"}, "blocked", "datadome"),
        (429, {"cpr_chlge": "true", "t": "1"}, "blocked", "akamai"),
        (403, "error code: 1020", "blocked", "cloudflare"),
        (429, page(body='<span class="cf-error-code">1015</span>'), "rate_limited", None),
        (403, page("Forbidden", "Ask the owner for access"), "auth", None),
        (503, page("Service Unavailable", "Reference #9.1a.2b"), "transient", None),
    ],
)
def test_error_pages(status, body, kind, vendor):
    found = read(status, body=body)
    assert (found.kind, found.vendor) == (kind, vendor)


PROTECTED = [
    page(body='<script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script>'),
    page(head='<script src="https://challenges.cloudflare.com/turnstile/v0/api.js"></script>'),
    page(head='<script src="https://a.b.token.awswaf.com/challenge.js"></script>'),
    page(head='<script src="https://js.datadome.co/tags.js"></script>'),
    page(head='<script src="/_fs-ch-1T1w/assets/script.js"></script>'),
    page(head='<script src="/_Incapsula_Resource?SWJIYLWA=1"></script>'),
    page(head="<script>window._pxAppId='PX1'</script>"),
    page(body='<pre>&lt;script id="anubis_challenge"&gt;</pre>'),
    page(head='<link rel="preconnect" href="https://ct.captcha-delivery.com/">'),
    page(head='<meta content="script-src https://geo.captcha-delivery.com/">'),
]


@pytest.mark.parametrize(
    ("status", "kind"), [(200, "ok"), (429, "rate_limited"), (500, "transient")]
)
@pytest.mark.parametrize("body", PROTECTED)
def test_a_protected_page_is_no_challenge(status, kind, body):
    headers = {**HTML, "Server": "cloudflare", "x-datadome": "protected", "x-datadome-cid": "1"}
    assert read(status, headers, body).kind == kind


@pytest.mark.parametrize(
    "body",
    [
        page("Just a moment...", "<p>A poem about captchas.</p>"),
        page("Just a moment...", "<pre>window._cf_chl_opt = {}</pre>"),
        page("Notes", "<pre>var dd={'host':'geo.captcha-delivery.com'}</pre>"),
        page("Notes", "<p>A long read. </p>" * 60 + "<script>window._cf_chl_opt={}</script>"),
        page("Access Denied", "<article>What Reference #18.1a means</article>"),
        page("Vercel Security Checkpoint", "<p>How to get past it. </p>" * 60),
        page("Notes", "<h1>Shoes</h1><!-- _cf_chl_opt -->"),
        {"html": CHALLENGES[1][1]},
        {"a": CHALLENGES[1][1]},
    ],
)
def test_writing_about_challenges(body):
    assert read(200, body=body).kind == "ok"
