"""Preloaded last. Forked processes would otherwise walk, and so copy, all that was imported."""

import gc

gc.freeze()
