"""Redaction of secrets in logs, and the bounded buffer of the request log."""

import json
import logging
import os
import sys

import pytest

from paretorec import logging_config
from paretorec.api import request_log
from paretorec.settings import Settings


def format_log_record(settings, message, arguments=(), exception_info=None):
    record = logging.LogRecord("test", logging.ERROR, "", 0, message, arguments, exception_info)
    return logging_config.JsonFormatter(settings).format(record)


def test_secrets_are_redacted_from_messages_and_tracebacks():
    settings = Settings(
        admin_key="the-admin-key",
        database_url="postgresql://shop:p%40ssword@db/shop",
        redis_url="redis://:open-sesame@cache:6379/0",
    )
    try:
        raise ValueError("p@ssword, p%40ssword")
    except ValueError:
        exception_info = sys.exc_info()
    line = format_log_record(settings, "%s\n\ud800", ("the-admin-key open-sesame",), exception_info)
    assert "\n" not in line
    assert json.loads(line)["message"] == "*** ***\n?"
    assert json.loads(line)["traceback"].endswith("ValueError: ***, ***")


def test_request_log_stays_bounded_and_non_blocking_when_its_pipe_is_full(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    monkeypatch.setattr(request_log, "STDERR_FILENO", write_descriptor)
    log, line_count = request_log.RequestLog(), 3 * request_log.MAX_QUEUED_LINES
    with os.fdopen(read_descriptor) as reader, os.fdopen(write_descriptor, "w"), log.run_writer():
        for index in range(line_count):
            log.add({"index": index, "padding": "." * 100})
        logged_indices = []
        while line_count - 1 not in logged_indices[-1:]:
            logged_indices.append(json.loads(reader.readline())["index"])
    assert request_log.MAX_QUEUED_LINES <= len(logged_indices) < line_count
    assert logged_indices == sorted(logged_indices)


@pytest.mark.parametrize(
    "url_settings",
    [
        {"database_url": "postgresql://shop:open%20sesame@a:1,b:2/shop?application_name=a@b"},
        {"database_url": "postgresql://db/shop?user=shop&password=open+sesame&sslmode=require"},
        {"database_url": "host=db password = 'open sesame' user=shop"},
        {"redis_url": "rediss://cache?ssl_password=open%20sesame"},
    ],
)
def test_password_is_redacted_for_every_url_format(url_settings):
    line = format_log_record(Settings(**url_settings), "login with open sesame failed")
    assert json.loads(line)["message"] == "login with *** failed"
