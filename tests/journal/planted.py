"""Requests with a credential planted in them, and look-alikes that hold none. Model-labelled."""

import base64
import json
from urllib.parse import quote, urlencode

from scrapy import Request

SITE = "https://shop.example"
WORD, PHRASE, DIGITS = "sunflower", "Tr0ub4dor&3", "482913"
HEX, RANDOM = "9c4e1f7ab2d84e60a35b7c19d0f2e6a8", "Vq3xK9mTz7LpR2wYb8NcE5hJ"
UUID = "3f2b8c1e-7a4d-4e9b-b6c2-91d5e0f7a3c4"
#: Put together here, so that no scanner takes this file for a leak.
JWT = ".".join(
    base64.urlsafe_b64encode(part).decode().rstrip("=")
    for part in (b'{"alg":"HS256"}', b'{"sub":"ann"}', bytes(range(200, 232)))
)
SAML = base64.b64encode(b"<samlp:Response ID='_8e8dc5f6'>ann</samlp:Response>").decode()


def get(path, **query):
    return Request(f"{SITE}{path}" + (f"?{urlencode(query)}" if query else ""))


def form(path, fields=(), **more):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    return post(path, urlencode(dict(fields, **more)), headers)


def post(path, body, headers=None):
    text = body if isinstance(body, str) else json.dumps(body)
    return Request(SITE + path, method="POST", body=text, headers=headers)


def multipart(path, **fields):
    head = "--b\r\nContent-Disposition: form-data; name="
    return post(path, "".join(f'{head}"{k}"\r\n\r\n{v}\r\n' for k, v in fields.items()) + "--b--")


def having(**options):
    return Request(f"{SITE}/list", **options)


def password_in(name):
    return WORD, form("/default.aspx", {"who": "ann", name: WORD})


def in_path(secret, path):
    return secret, get(path.format(secret))


def issued(key):
    return key, get("/list", t=key)


PASSWORD_NAMES = """PasswordTextBox password_field psw userpass passwort senha ctl00$Main$txtPwd
    contraseña mot_de_passe wachtwoord haslo parola kennwort pswd txtPass j_password_plain
    пароль 密码 lösenord salasana sifre heslo Passwd1 loginPw"""
PLANTED = {
    **{name: password_in(name) for name in PASSWORD_NAMES.split()},
    "pin of a card": ("4829", form("/balance", cardnumber="21000123456", pin="4829")),
    "pin of a login": (DIGITS, form("/login", member="ann", pin=DIGITS)),
    "one-time code": (DIGITS, form("/account/2fa", code=DIGITS)),
    "mfa code": (DIGITS, post("/step", {"mfaCode": DIGITS})),
    "security answer": (WORD, form("/step", security_answer=WORD)),
    "card code": ("7391", form("/pay", card="x", cvv="7391")),
    "letters of a login": (WORD, form("/login.php", u="ann", p=WORD)),
    "login by query": (WORD, get("/api/signin", u="ann", p=WORD)),
    "login by action": (WORD, form("/index.php", action="login", f1="ann", f2=WORD)),
    "login in JSON": (PHRASE, post("/v2/sessions", {"account": {"id": "ann", "word": PHRASE}})),
    "login in parts": (WORD, multipart("/auth/logon", a="ann", b=WORD)),
    "login in XML": (WORD, post("/ws", f"<Login><Who>ann</Who><Word>{WORD}</Word></Login>")),
    "login in Portuguese": (WORD, form("/entrar", usuario="ann", campo2=WORD)),
    "login by RPC": (WORD, post("/rpc", {"method": "user.login", "params": ["ann", WORD]})),
    "login in GraphQL": (
        WORD,
        post("/graphql", {"query": "mutation($b: S) { login(b: $b) }", "variables": {"b": WORD}}),
    ),
    "second factor beside a password": (DIGITS, form("/do", password="x1", extra=DIGITS)),
    "oauth code": (RANDOM, form("/oauth/token", grant_type="authorization_code", code=RANDOM)),
    "short oauth code": ("Splx10", form("/t", grant_type="authorization_code", code="Splx10")),
    "oauth callback": (RANDOM, get("/cb", code=RANDOM, state="xyz")),
    "code_verifier": (RANDOM, form("/t", code_verifier=RANDOM)),
    "device_code": (RANDOM, form("/t", grant_type="urn:device_code", device_code=RANDOM)),
    "assertion": (RANDOM, form("/t", grant_type="urn:saml2-bearer", assertion=RANDOM)),
    "oauth_verifier": (RANDOM, get("/back", oauth_verifier=RANDOM)),
    "SAMLResponse": (SAML, form("/acs", SAMLResponse=SAML, RelayState="/")),
    "SAMLart": (RANDOM, get("/acs", SAMLart=RANDOM)),
    "wresult": (RANDOM, form("/", wa="wsignin1.0", wresult=RANDOM)),
    "CAS ticket": ("ST-1856-aA5Yuvrxzpv8Tau1", get("/home", ticket="ST-1856-aA5Yuvrxzpv8Tau1")),
    "opaque ticket": (HEX, get("/home", ticket=HEX)),
    "appsecret_proof": (HEX, get("/me", appsecret_proof=HEX)),
    "function key": (f"{RANDOM * 2}==", get("/api/stores", code=f"{RANDOM * 2}==")),
    "key with a suffix": (HEX, get("/list", api_key_v2=HEX)),
    "secret with a suffix": (WORD, post("/list", {"secretString": WORD})),
    "token with a suffix": (RANDOM, get("/list", tokenString=RANDOM)),
    "key in Portuguese": (HEX, get("/list", chave_api=HEX)),
    "licence": (UUID, get("/list", license=UUID)),
    "JWT in a query": (JWT, get("/list", t=JWT)),
    "JWT in JSON": (JWT, post("/list", {"context": [JWT]})),
    "JWT in meta": (JWT, having(meta={"t": JWT})),
    "JWT in a kept header": (JWT, having(headers={"X-Platform": JWT})),
    "JWT in a path": in_path(JWT, "/download/{}/a.pdf"),
    "GitLab's prefix": issued(f"glpat-{RANDOM}"),
    "Shopify's prefix": (f"shpat_{HEX}", having(cb_kwargs={"shop": f"shpat_{HEX}"})),
    "Google's prefix": issued(f"ya29.{RANDOM}"),
    "Slack webhook": in_path(RANDOM, "/services/T0123ABCD/B0123ABCD/{}"),
    "Discord webhook": in_path(RANDOM * 2, "/api/webhooks/123456789012345678/{}"),
    "key after its name in a path": in_path(HEX, "/v1/apikey/{}/stores"),
    "reset link": in_path(RANDOM, "/password/reset/{}"),
    "private key": (
        RANDOM,
        having(meta={"pem": f"-----BEGIN {'PRIVATE'} KEY-----\n{RANDOM}\n-----END"}),
    ),
    "Basic in a field": (SAML, post("/fetch", {"h": f"Basic {SAML}"})),
    "header line in meta": (HEX, having(meta={"lines": [f"X-Api-Key: {HEX}"]})),
    "pair in a list": (WORD, having(meta={"form": [["password", WORD]]})),
    "connection string": (WORD, having(meta={"db": f"Server=a;Uid=ann;Pwd={WORD};"})),
    "login in meta": (WORD, having(meta={"login": ("ann", WORD)})),
    "senha in cb_kwargs": (WORD, having(cb_kwargs={"senha": WORD})),
    "scope": (HEX, having(meta={"resilience_scope": HEX})),
    "short scope": ("k7Qx2", having(meta={"resilience_scope": "k7Qx2"})),
    "slot": (HEX, having(meta={"download_slot": HEX}, headers={"X-Api-Key": HEX})),
    "code in a referer": (RANDOM, having(headers={"Referer": f"{SITE}/cb?code={RANDOM}&state=a"})),
    "code in a redirect": (RANDOM, having(meta={"redirect_urls": [f"{SITE}/cb?code={RANDOM}"]})),
    "nested login URL": (WORD, get("/render", url=f"{SITE}/login?u=ann&psw={WORD}")),
    "name after the word": password_in("senha_login"),
    "box beside a user": ("Meadow77", form("/a.aspx", txtUserName="ann", TextBox2="Meadow77")),
    "box in a login form": password_in("loginForm:j_idt14"),
    "login in XML-RPC": (WORD, post("/", f"<a><methodName>LogIn</methodName><s>{WORD}</s></a>")),
    "key called an ID": (HEX, get("/list", accessId=HEX)),
    "key after the version": in_path(HEX, "/v6/{}/latest"),
    "typed by a script": (WORD, having(meta={"js": f"$('#password').val('{WORD}')"})),
    "typed by an action": (WORD, having(meta={"do": {"selector": "#password", "text": WORD}})),
    "login in SOAP": (WORD, post("/", f"<s:Envelope><s:Body><Login><b>{WORD}</b></Login>")),
    "proxy from a list": (WORD, having(meta={"px": f"10.0.0.1:8080:ann:{WORD}"})),
    "password in a path": in_path("orchard7", "/user/ann/password/{}/list"),
    "scope with a prefix": (HEX, having(meta={"resilience_scope": f"github:{HEX}"})),
    "pin header": ("4829", having(headers={"X-Pin": "4829"})),
    "encoded JSON": (WORD, form("/do", data=json.dumps({"user": "ann", "passwort": WORD}))),
}

PACKED = base64.b64encode(json.dumps({"page": 1, "apiKey": HEX}).encode()).decode()
GLUED_OR_WRAPPED = {
    **{
        name: (HEX, get("/list", **{name: HEX}))
        for name in ("authorisation", "authz", "apipass", "passhash", "sk", "osCsid")
    },
    "InfluxDB": (WORD, get("/query", db="shop", p=WORD, u="ann")),
    "JSON in Base64": (PACKED[20:60], get("/list", state=PACKED)),
    "pair in JSON": (HEX, post("/fetch", {"headers": [["X-Api-Key", HEX]]})),
    "curl": (WORD, post("/run", {"command": f"curl -u ann:{WORD} {SITE}"})),
    "ASP.NET": in_path(RANDOM, "/(X(1)S({}))/list.aspx"),
}

LOOKALIKES = {
    "country code": get("/stores", code="DE"),
    "postal pin": get("/stores", pin="110001"),
    "postal pin in a form": form("/stores/search", pin="110001", radius="5"),
    "postal pin in JSON": post("/stores", {"pincode": "110001", "pin_code": 110001}),
    "pin in meta": having(meta={"pin": "110001", "code": "DE"}),
    "code and state": get("/stores", code="90210", state="CA"),
    "product code": get("/product", code="B08N5WRWNW"),
    "product UUID": get("/product", code=UUID),
    "map pin": post("/map", {"pin": {"lat": 1.5}, "pinColor": "red"}),
    "support ticket": get("/issues", ticket="PROJ-1234"),
    "ticket number": get("/issues", ticket="482913"),
    "ticket type": get("/fares", ticket="day-return", ticket_type="adult"),
    "passengers": form("/flights", passengers="2", passenger_name="Ann", passport_country="DE"),
    "compass": get("/map", compass="north", bypass="cache", overpass="node"),
    "ski pass": get("/resorts", pass_type="season", passName="Stelvio"),
    "author": get("/books", author="Tolstoy", authority="Leeds", authorId=HEX),
    "secretary": get("/diario", secretaria="saude", secretary="Ann"),
    "keywords": get("/search", keyword="password manager", keywords="login"),
    "search for a login": get("/search", q="login", page="12", sort="price"),
    "article on logins": get("/blog/how-to-login-faster", ref="newsletter"),
    "login page": get("/login", next="/orders/17", lang="en"),
    "crypto token": get("/price", token="ETH", tokenSymbol="USDC", token_id="1234"),
    "token list": get("/api/tokens", chain="ethereum", sort="volume"),
    "token page": get("/token/0x" + HEX + "/holders", tab="owners"),
    "parliament's sessions": get("/sessions", year="2024", chamber="senate"),
    "search of sessions": form("/sessions/search", term="budget", chamber="senate"),
    "authors' path": form("/authors/find", name="Tolstoy"),
    "cursor": get("/list", cursor=RANDOM, after=SAML),
    "page token": get("/list", pageToken=RANDOM, next_token=HEX),
    "signed cursor": get("/list", cursor=JWT),
    "hash as ID": get("/item", id=HEX, uuid=UUID, sha=HEX),
    "hash in a path": get(f"/commit/{HEX}/files/{UUID}"),
    "view state": form("/list.aspx", __VIEWSTATE=SAML, __EVENTTARGET="grid$next"),
    "persisted query": post("/graphql", {"extensions": {"persistedQuery": {"sha256Hash": HEX}}}),
    "GitHub login": post("/graphql", {"query": '{ user(login: "ann") { login name } }'}),
    "user's page": get("/profile", user="ann", login="ann", tab="stars"),
    "key facts": get("/item", key_features="waterproof", keyboard="qwerty"),
    "sort key": post("/list", {"sortKey": "price", "key": "brand", "keys": ["a", "b"]}),
    "password flag": post("/rooms", {"hasPassword": False, "passwordProtected": True}),
    "password policy": having(meta={"password_url": f"{SITE}/reset", "token_type": "bearer"}),
    "licence name": get("/photos", license="cc-by-4.0"),
    "licence number": get("/doctors", license="MD123456"),
    "grants": get("/grants", grant_type="research", agency="NSF", year="2024"),
    "assertion of a test": get("/results", assertion="equals", proof="induction"),
    "parole": get("/cases", parole="granted", clave="09015"),
    "named scope": having(meta={"resilience_scope": "github-1"}),
    "item": having(cb_kwargs={"item": {"ref": HEX, "code": "X1", "name": "Secret Garden"}}),
    "words on bearers": having(meta={"title": "Basic Instinct", "note": "Bearer bonds"}),
    "a user's products": post("/list", {"username": "ann", "sku": "ab1234", "sort": "newest"}),
    "scraped shop": having(meta={"shop": {"email": "a@b.example", "pin": "110001"}}),
    "share": get("/quote", security_code="500325"),
    "idempotency": having(headers={"Idempotency-Key": UUID}),
    "tracking": get("/item", gclid=RANDOM, utm_source="mail", url=quote(f"{SITE}/a?code=DE")),
}
