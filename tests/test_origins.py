import pytest

from scrapy_resilience.origins import domain_of


@pytest.mark.parametrize(
    ("host", "domain"),
    [
        ("example.com", "example.com"),
        ("www.example.com:8080", "example.com"),
        ("api.example.com", "example.com"),
        ("www.example.co.uk", "example.co.uk"),
        ("a.github.io", "a.github.io"),
        ("a.b.internal", "b.internal"),
        ("localhost", None),
        ("127.0.0.1", None),
        ("[::1]", None),
    ],
)
def test_the_domain_that_hosts_share(host, domain):
    assert domain_of(f"https://{host}") == domain
