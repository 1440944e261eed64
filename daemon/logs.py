"""Sends structlog's and the standard library's records, as logfmt, to the journal or to a bounded file.

Invariants: a record is one line with no control character and no known secret, and logging never raises.
"""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler

import structlog
from structlog.typing import EventDict

from protocol.paths import Paths
from sessions.secrets import Secrets

MAX_FILE_BYTES = 4 << 20  # the file before it is kept too, as turnd.log.1
MAX_VALUE_CHARS = 8_000
STDERR = 2

_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}


def configure_logs(paths: Paths, environ: Mapping[str, str], secrets: Secrets) -> None:
    file = _LogFile(paths.log, maxBytes=MAX_FILE_BYTES, backupCount=1, delay=True)
    output = _Output(None if _stderr_is_journal(environ) else file)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.format_exc_info,
            partial(_printable, secrets),
            structlog.processors.LogfmtRenderer(key_order=["event"]),
            lambda _, level, fields: ((level, fields), {}),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: output,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Forwarder(logging.WARNING)], force=True)
    logging.captureWarnings(True)


def _stderr_is_journal(environ: Mapping[str, str]) -> bool:
    """The variable alone proves nothing: a terminal that systemd started hands it on to its shells."""
    try:
        status = os.fstat(STDERR)
    except OSError:
        return False
    return environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def _printable(secrets: Secrets, _logger: object, _level: str, record: EventDict) -> EventDict:
    """The logfmt renderer escapes only quotes and newlines, and raises at a space in a name."""
    return {re.sub(r"[^!-~]", "_", name): _text(value, secrets) for name, value in record.items()}


def _text(value: object, secrets: Secrets) -> str:
    try:
        text = str(value)
    except Exception as error:
        text = f"<{type(value).__name__} whose str() raised {type(error).__name__}>"
    text = secrets.redact(text)  # first: a secret that is cut or escaped would no longer be found
    if len(text) > MAX_VALUE_CHARS:
        half = MAX_VALUE_CHARS // 2
        text = f"{text[:half]}[{len(text) - MAX_VALUE_CHARS} characters cut]{text[-half:]}"
    return re.sub(r"[^\n -~]", lambda odd: odd[0] if odd[0].isprintable() else json.dumps(odd[0])[1:-1], text)


class _LogFile(RotatingFileHandler):
    """Lines that cannot be written are counted, and the count is logged once there is room again."""

    _lost = 0

    def _open(self) -> TextIOWrapper:
        os.makedirs(os.path.dirname(self.baseFilename), mode=0o700, exist_ok=True)
        return open(self.baseFilename, "a", encoding="utf-8", opener=partial(os.open, mode=0o600))

    def emit(self, record: logging.LogRecord) -> None:
        if lost := self._lost:  # the newline ends a line that was cut short
            record.msg = f'\ntime={_now()} level=warning event="log lines lost" count={lost}\n{record.msg}'
        super().emit(record)
        if self._lost == lost:
            self._lost = 0

    def handleError(self, record: logging.LogRecord) -> None:
        self._lost += 1
        with suppress(OSError):
            self.close()  # drops what is buffered; the next line opens the file again


class _Output:
    """The logger that structlog wraps. Without a file, standard error is the journal."""

    def __init__(self, file: _LogFile | None) -> None:
        self._file = file
        self._to_stderr = file is None or os.isatty(STDERR)

    def write(self, level: str, fields: str) -> None:
        if self._file is None:
            line = f"<{_PRIORITIES[level]}>{fields}"
        else:
            line = f"time={_now()} level={level} {fields}"
            self._file.handle(logging.makeLogRecord({"msg": line}))
        if self._to_stderr:
            with suppress(OSError):  # the terminal or the journal has gone, and there is nowhere to say so
                os.write(STDERR, f"{line}\n".encode())

    debug = info = warning = error = critical = write


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # a library's format string does not fit its arguments
            message = f"{record.msg} {record.args}"
        level = min(record.levelno // 10 * 10, logging.CRITICAL)  # structlog knows only the standard levels
        structlog.get_logger().log(level, message, logger=record.name, exc_info=record.exc_info)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
