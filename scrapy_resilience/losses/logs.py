"""Reading one of Scrapy's loggers, for a failure that shows nowhere else."""

from __future__ import annotations

import logging
from collections.abc import Callable
from logging import Logger, LogRecord

logger = logging.getLogger(__name__)


class LogTap:
    """Shows its listeners every record of a logger, and leaves what is logged as it was.

    A filter would not do, since a level such as that of ``LOG_LEVELS`` acts before any.
    """

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)
        self._listeners: list[Callable[[LogRecord], None]] = []

    def add(self, listener: Callable[[LogRecord], None]) -> None:
        self._listeners.append(listener)
        vars(self._logger).update(isEnabledFor=lambda level: True, handle=self._handle)

    def remove(self, listener: Callable[[LogRecord], None]) -> None:
        self._listeners.remove(listener)
        if not self._listeners:
            del vars(self._logger)["isEnabledFor"], vars(self._logger)["handle"]

    def _handle(self, record: LogRecord) -> None:
        for listener in self._listeners:
            try:
                listener(record)
            except Exception:  # It would otherwise be raised in the code that logs.
                logger.exception("A failure could not be recorded")
        if Logger.isEnabledFor(self._logger, record.levelno):
            Logger.handle(self._logger, record)
