"""Reading Scrapy's log, for the failures that it has no signal for."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

logger = logging.getLogger(__name__)


class LogTap(logging.Filter):
    """Calls ``listener`` for each record of a logger whose format begins with ``message``.

    It works whatever ``LOG_LEVEL`` and ``LOG_ENABLED`` are, since those act on handlers.
    """

    def __init__(
        self, logger_name: str, message: str, listener: Callable[[logging.LogRecord], None]
    ) -> None:
        self._logger = logging.getLogger(logger_name)
        self._message, self._listener = message, listener
        self._logger.filters.insert(0, self)  # Ahead of a user's filter that hides the line.

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.msg, str) and record.msg.startswith(self._message):
            try:
                self._listener(record)
            except Exception:  # It would otherwise be raised in the code that logs.
                logger.exception("A failure could not be recorded")
        return True

    def close(self) -> None:
        self._logger.removeFilter(self)


def argument(record: logging.LogRecord, name: str) -> Any:
    return record.args.get(name) if isinstance(record.args, Mapping) else None


def exception_of(record: logging.LogRecord) -> BaseException:
    return (record.exc_info[1] if record.exc_info else None) or Exception()
