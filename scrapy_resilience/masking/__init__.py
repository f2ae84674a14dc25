"""Keep credentials and terminal escapes out of whatever the add-on writes."""

from scrapy_resilience.masking.account import credential_of, has_login
from scrapy_resilience.masking.scope_names import shown_name
from scrapy_resilience.masking.text import hide, mask_url, printable, scrub

__all__ = ["credential_of", "has_login", "hide", "mask_url", "printable", "scrub", "shown_name"]
