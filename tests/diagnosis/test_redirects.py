import pytest

from scrapy_resilience.diagnosis.redirects import purpose_of

TARGETS = {
    "login": """
        /login /users/sign_in /accounts/login/?next=/a /wp-login.php?redirect_to=a
        /Account/LogOn?ReturnUrl=%2F /login.jsp;jsessionid=1 /customer/account/login/referer/aHR0/
        /index.php?route=account/login /w/index.php?title=Special:UserLogin /#/login
        /session/new?return_to=/a /fr/connexion /iniciar-sesi%C3%B3n /%E7%99%BB%E5%BD%95
        /de/anmelden
        https://login.example.com/ https://accounts.example.com/ServiceLogin?continue=a
        https://id.example.com/a?client_id=1&response_type=code https://example.edu/a?SAMLRequest=1
        /support/login?next=/support/tickets
    """,
    "maintenance": """
        /maintenance /maintenance.html /en-gb/under-maintenance/ /errors/maintenance/index.html
        /wartung.html /manuten%C3%A7%C3%A3o https://maintenance.example.com/ /mantenimiento
    """,
    "block": """
        /blocked?url=a /captcha /showcaptcha?retpath=a /errors/validateCaptcha /access-denied.html
        /sorry/index?continue=a /splashui/captcha /are-you-a-human /too-many-requests /banned.php
        /sorry
        https://validate.perfdrive.com/a https://geo.captcha-delivery.com/captcha/ /acceso-denegado
    """,
    None: """
        / /products/7 /blog/login-problems /docs/auth/login /tags/login /services/maintenance
        /cars/maintenance /maintenance/oil-change /maintenance-tips /block/123 /books/banned
        /wiki/CAPTCHA /account /auth /search?q=login /a?next=/login /catalogin /403.html
        https://login.gov/about https://passport.gov.ph/ https://www.example.com/ http://[ /logout
    """,
}


@pytest.mark.parametrize("purpose", TARGETS)
def test_purpose(purpose):
    targets = TARGETS[purpose].split()
    assert {target: purpose_of(target) for target in targets} == dict.fromkeys(targets, purpose)
