"""Preloaded last. Forked processes would otherwise walk, and so copy, all that was imported."""

import gc

gc.freeze()
# A crawl this short need not collect often.
gc.set_threshold(20_000)
