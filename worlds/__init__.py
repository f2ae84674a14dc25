"""Whole crawls against modelled sites, with Scrapy's real engine, in virtual time.

This file imports nothing, because ``preload`` must replace the clock before Scrapy is imported.
"""
