"""Reading a response, or a download exception, as a Diagnosis."""

from scrapy_resilience.diagnosis.exceptions import diagnose_exception
from scrapy_resilience.diagnosis.model import Diagnosis, Kind, RateLimit
from scrapy_resilience.diagnosis.redirects import purpose_of
from scrapy_resilience.diagnosis.repeat import Repeats, is_harmless, is_lasting
from scrapy_resilience.diagnosis.responses import diagnose
from scrapy_resilience.diagnosis.rules import Rules

__all__ = [
    "Diagnosis",
    "Kind",
    "RateLimit",
    "Repeats",
    "Rules",
    "diagnose",
    "diagnose_exception",
    "is_harmless",
    "is_lasting",
    "purpose_of",
]
