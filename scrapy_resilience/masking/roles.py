"""Read the words of a field's name for the part that the field plays in its request."""

from __future__ import annotations

import re
import unicodedata
from enum import Enum, auto
from functools import lru_cache
from urllib.parse import unquote_plus

from scrapy_resilience.masking.names import DEFAULT_NAMES, Level


class Role(Enum):
    UNKNOWN = auto()
    PASSWORD = auto()
    #: Some other credential, whatever its value.
    SECRET = auto()
    #: ``ticket`` or ``license``: a credential if its value is opaque.
    VOUCHER = auto()
    #: ``code``: OAuth's, a second factor, or a country's.
    CODE = auto()
    #: ``pin`` or ``clave``: a credential beside an account, else a postal code or a search term.
    PIN = auto()
    #: It says whose account or card is meant.
    ACCOUNT = auto()
    #: Its value says what the request does.
    ACTION = auto()
    #: It belongs to a login form by its name, such as ``btnLogin``.
    LOGIN_CONTROL = auto()
    #: A position in a list. Some are signed, and then look like credentials.
    CURSOR = auto()
    #: What login and token requests carry besides their credentials.
    ROUTINE = auto()


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


def _word(words: str) -> str:
    return rf"\b{_any_of(words)}\b"


LOGIN = _any_of(
    "log.?[io]n sign.?[io]n authenticate authentication autentica(?:r|cao|cion) entrar logar"
    " acceder acceso ingresar iniciar.?sesion anmeld(?:en|ung) einloggen connexion inloggen"
    " accedi zaloguj logowanie giris denglu prijava prihlaseni kirjaudu logga.?in"
)
#: What is put before a word with no separator, as in ``txtpwd``.
_GLUED = _any_of("txt tb user usr login admin new old my db account member nova client ftp")
#: These also occur inside other words, so they count only alone or after one of the above.
_SHORT = _any_of("pwd? psw?d pswr?d? p.?word senha haslo heslo sifre mdp passw mima")
_PASSWORD = (
    _any_of(
        "pass.?w(?:or)?[dt] pass.?phrase pass.?code kennwort wachtwoord"
        " contrasen(?:h|y|i)?a mot.?(?:de.?)?passe palavra.?(?:de.?)?passe losenord"
        " salasana adgangskode passord jelszo lozinka zaporka kodeord slaptazodis"
        " kata.?sandi mat.?khau парол 密码 密碼 ハスワート 비밀번호"
    )
    + rf"|\b{_GLUED}?{_SHORT}\b"
    + rf"|\b(?:{_GLUED}|u)pass\b|\bpass(?: {LOGIN})?$"
)
_SECRET = _word(
    "sam.?l.?(?:response|art|assertion) wresult (?:code|oauth|pkce).?verifier appsecret.?proof"
    " (?:mfa|2.?fa|tfa|t?otp|two.?factor|sms|one.?time).?(?:code|pin)"
    " (?:verification|verify|recovery|backup|auth|authorization|login).?(?:code|pin) t?otp.?token"
    " geheimzahl pass.?key (?:security|secret|challenge).?answer cv[vc] mpin mnemonic"
    " seed.?phrase (?:user|account|card|login|secret|member|patron|security).?pin"
)
_VOUCHER = _word(
    "keys? creds? tickets? tgt assertion proof verifier licen[cs]e chave clave cle schlue?ssel sso"
    " jeton sig tk tok (?:key|device|access|activation|invite|reset|oob).?code"
)
#: These count anywhere in a name, however it is spelt around them.
_STEM = _any_of(
    "token secret(?!ar) apikey auth(?!or(?!i[sz])) pass(?!port|eng|age) credential sess(?!m|or)"
    " sid$ signature hmac bearer jwt [cx]srf"
)
#: A name that ends in one of these, or starts with one of the next, is about a credential.
_ABOUT = _any_of(
    "url uri link path endpoint type kind name label hint title length len size count policy"
    " protected required enabled strength expires expiry expiration at in ttl date time mode"
    " method symbol address contract ids? uuid slug number no format version algorithm"
    " placeholder selector xpath error message status file"
)
_ASKS = _any_of("has is show use needs? requires? forgot remember save")
_PAGING = _any_of(
    "page paging pagination next prev previous continuation continue cursor scroll after before"
    " marker resumption skip"
)
_ROUTINE = _any_of(
    "redirect\\w* return\\w* next continue goto dest\\w* back\\w* callback refer+er service url"
    " uri relay.state state scopes? audience resource realm tenant domain remember\\w*"
    " persist\\w* lang\\w* locale culture country currency timezone tz format version v type mode"
    " prompt jsonrpc query viewstate\\w* view.state\\w* event\\w* lastfocus utf.8 utm.\\w+ page"
    " platform display sort\\w* order\\w* filter\\w* category"
)
#: Words that say how a field is drawn or encoded, and not what it holds.
_DECORATION = re.compile(
    "(?: "
    + _any_of(
        "text box textbox txt field fld input string str value val plain param header data raw"
        r" enc encrypted encoded hashed md sha b base hidden new old again repeat v \d+"
    )
    + ")+$"
)
#: The first that matches decides.
_PATTERNS = [
    (Role.PASSWORD, rf"^(?!{_ASKS} |.* {_ABOUT}$).*(?:{_PASSWORD})"),
    (
        Role.LOGIN_CONTROL,
        rf"\b(?:btn|button|submit|cmd) ?{LOGIN}$|\b{LOGIN} ?(?:btn|button|submit)",
    ),
    (Role.ACTION, r"\b(?:action|act|do|op|cmd|task|method|operation(?: name)?|submit|commit)$"),
    (Role.ACTION, r"^(?:grant type|event ?target|method ?name)$"),
    (
        Role.ACCOUNT,
        rf"\b{_GLUED}?(?:user|usr|usuario|utilisateur|benutzer|kullanici"
        r"|rut|dni|nif|brugernavn|korisnik|utente|gebruiker|zhanghao|login|account|e ?mail|cpf"
        r"|member|card|patron|customer)(?: ?(?:name|id|no|number|address))?$|^(?:uname|barcode)$",
    ),
    (Role.VOUCHER, r"^s?k$|\b(?:api|access|auth|authentication|app|subscription) ?(?:id|code)?$"),
    (Role.ROUTINE, rf"^{_ASKS} | {_ABOUT}$"),
    (Role.SECRET, _SECRET),
    (Role.SECRET, rf"\b{LOGIN} ?(?:form|control|ctrl|panel)\b(?!.*\b{_ROUTINE}$) "),
    (Role.CURSOR, rf"\b{_PAGING}(?: ?(?:token|key))?$"),
    (Role.CODE, r"^code$"),
    (Role.PIN, r"\b(?:pin|security code|parola|clave|passe|answer|nip)$"),
    (Role.VOUCHER, f"{_VOUCHER}|{_STEM}"),
    (Role.ROUTINE, rf"\b{_ROUTINE}$"),
]
_ROLES = [(role, re.compile(pattern)) for role, pattern in _PATTERNS]
_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Za-z])|(?<=[A-Z])(?=[A-Z][a-z]|\d)")


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """Without accents, as in the tables: ``ctl00$txtContraseña`` is ``ctl 00 txt contrasena``."""
    letters = unicodedata.normalize("NFKD", unquote_plus(name[-200:]))
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    spaced = _BOUNDARY.sub(" ", unicodedata.normalize("NFC", bare))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


@lru_cache(maxsize=4096)
def role_of(name: str) -> Role:
    words = _DECORATION.sub("", words_of(name))
    role = next((role for role, pattern in _ROLES if pattern.search(words)), Role.UNKNOWN)
    if role not in (Role.VOUCHER, Role.UNKNOWN):
        return role
    level = DEFAULT_NAMES.level(words)
    if level == Level.SURE:
        return Role.SECRET
    if level == Level.MAYBE:
        return Role.VOUCHER
    # By their endings, ``sort_key`` and ``idempotency_key`` are known to be data.
    return Role.UNKNOWN if words.endswith(("key", "keys", "token", "tokens")) else role
