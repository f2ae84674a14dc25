"""Signals from this package to the journal. They are not public."""

#: An item lacks a file: ``request`` (the file's), ``page`` (the request that gave the item),
#: ``diagnosis``, ``outcome`` and ``failure_id``.
file_missing = object()
#: A media pipeline has the file of ``request``, whether or not it had to download it.
file_stored = object()
#: Nothing more can go missing: ``reason``, ``gaps``. Handlers may be asynchronous.
crawl_ended = object()
