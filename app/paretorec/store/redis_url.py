"""Validates the `redis_url` setting. redis-py checks its options only when it first connects, long after start-up."""

import re
from typing import Any
from urllib.parse import urlsplit

from paretorec.errors import InvalidInput

INVALID_URL_MESSAGE = (
    "redis_url must look like redis://:password@host:6379/0. "
    "Percent-encode special characters in the password, such as %2F for /."
)
STRING_OPTION_PATTERN = re.compile(
    r"host|port|path|username|password|client_name|lib_name|lib_version|encoding(_errors)?|ssl_\w+"
)
"""The options that take a string. Those with a parser in redis-py are valid too. Others need a Python object or, like
`decode_responses`, would corrupt binary values."""


def validate_redis_url(url: str) -> None:
    """Raise InvalidInput unless redis-py can use `url`. Performs no I/O, and never quotes a value."""
    from redis import BlockingConnectionPool, RedisError
    from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url

    try:
        url_parts = urlsplit(url)
        # An unencoded / ? or # ends the host early, so part of the password would be logged as the host or the port.
        if "@" not in url_parts.netloc and "@" in re.sub(r"=[^&]*", "", url) and url_parts.scheme != "unix":
            raise ValueError
        base_url = url.partition("?")[0]
        parse_url(base_url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise InvalidInput(INVALID_URL_MESSAGE) from None
    for option in filter(None, url_parts.query.split("&")):
        name = option.partition("=")[0]
        try:
            if name not in URL_QUERY_ARGUMENT_PARSERS and not STRING_OPTION_PATTERN.fullmatch(name):
                raise TypeError
            pool: Any = BlockingConnectionPool.from_url(f"{base_url}?{option}")
            connection = pool.connection_class(**pool.connection_kwargs)
            connection.encoder.encode("")
            if re.fullmatch(r".*=-[\d.]+", option) and name in URL_QUERY_ARGUMENT_PARSERS:
                raise ValueError
        except TypeError:
            tls_suggestion = " For TLS, start the URL with rediss://." if name.startswith(("ssl", "tls")) else ""
            raise InvalidInput(f"redis_url has an unsupported option, {name!r}.{tls_suggestion}") from None
        except ValueError, LookupError, RedisError:
            raise InvalidInput(f"redis_url has an invalid value for the option {name!r}.") from None
