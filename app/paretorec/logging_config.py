"""Logging as JSON lines on standard error, with the secrets in the settings redacted."""

import logging
import re
import sys
from urllib.parse import unquote, unquote_plus

import orjson

from paretorec.settings import Settings

MIN_SECRET_LENGTH = 6
"""Redacting a shorter secret would also alter ordinary words, which would reveal it."""
PASSWORD_PATTERNS = (
    r"://[^:/]*:(.+)@",
    r"://[^:/]*:([^@]+)@",  # for a URL with another @ in its query
    r"[?&]\w*password=([^&]+)",
    r"(?:^|\s)\w*password\s*=\s*([^\s']+)",  # libpq's keyword=value form
    r"password\s*=\s*'([^']+)'",
)


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object, which includes the entries of `extra={"fields": {...}}`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._secrets = _extract_secrets(settings)

    def format(self, record: logging.LogRecord) -> str:
        text_fields = {"message": record.getMessage()}
        if record.exc_info:
            text_fields["traceback"] = self.formatException(record.exc_info)
        for secret in self._secrets:
            text_fields = {name: text.replace(secret, "***") for name, text in text_fields.items()}
        text_fields = {name: text.encode(errors="replace").decode() for name, text in text_fields.items()}
        metadata = {"time": record.created, "level": record.levelname.lower(), "logger": record.name}
        return orjson.dumps(metadata | text_fields | getattr(record, "fields", {})).decode()


def configure_logging(settings: Settings) -> None:
    """Replace the root logger's handlers with a JSON handler, and apply `settings.log_level`."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter(settings))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Libraries log at WARNING or above: their INFO records are irrelevant, and DEBUG records can contain user data.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    for name in ("paretorec", "paretorec_offline", "uvicorn"):
        logging.getLogger(name).setLevel(level)


def _extract_secrets(settings: Settings) -> list[str]:
    """Return the keys and URL passwords in `settings`, both as written and percent-decoded."""
    keys = [key.get_secret_value() for key in (settings.api_key, settings.admin_key) if key]
    urls = [url.get_secret_value() for url in (settings.database_url, settings.redis_url) if url]
    passwords = [password for url in urls for pattern in PASSWORD_PATTERNS for password in re.findall(pattern, url)]
    secrets = {*keys, *passwords, *map(unquote, passwords), *map(unquote_plus, passwords)}
    # Longest first, so that redacting one secret cannot leave the remainder of another that contains it.
    return sorted((secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH), key=len, reverse=True)
