"""Whole crawls against modelled sites, with Scrapy's real engine, in virtual time.

This file does not import Scrapy, because ``preload`` must replace the clock first.
"""

import os

# Scrapy's cookies would otherwise download the public suffix list.
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
