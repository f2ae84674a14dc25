"""Reading a response, or a download exception, as a Diagnosis."""

from scrapy_resilience.diagnosis.exceptions import diagnose_exception
from scrapy_resilience.diagnosis.model import Diagnosis, Kind, RateLimit
from scrapy_resilience.diagnosis.responses import diagnose
from scrapy_resilience.diagnosis.rules import Rules

__all__ = ["Diagnosis", "Kind", "RateLimit", "Rules", "diagnose", "diagnose_exception"]
