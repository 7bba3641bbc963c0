"""Parses the `database_url` setting. No message here quotes it, since it may contain a password."""

import re
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from paretorec.errors import InvalidInput
from paretorec.settings import Settings

POSTGRES_DRIVER = "postgresql+psycopg"
INVALID_URL_MESSAGE = (
    "database_url must look like postgresql://user:password@host/name or sqlite:///path/to/file. "
    "Percent-encode special characters in the password, such as %40 for @."
)


def parse_database_url(settings: Settings) -> URL:
    """Return the SQLAlchemy URL for `settings.database_url`, by default a SQLite file in `settings.home`.

    Its `render_as_string(hide_password=False)` parses to the same URL again.
    """
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "paretorec.db"))
    return parse_url_text(settings.database_url.get_secret_value())


def parse_url_text(text: str) -> URL:
    """Return the SQLAlchemy URL for `text`, which names a Postgres database or a SQLite file."""
    url = _parse_sqlalchemy_url(text) or _parse_libpq_string(text)
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername=POSTGRES_DRIVER)
        _validate_postgres_url(url)
        return url
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=str(Path(str(url.database)).absolute()))
    raise InvalidInput(INVALID_URL_MESSAGE)


def _parse_sqlalchemy_url(text: str) -> URL | None:
    """Return the URL in `text`, or None for the forms that only libpq parses correctly."""
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        # SQLAlchemy parses everything before the @ of `host:5432/name?user=a@b` as credentials.
        has_query_in_password = re.match(r"[\d,][^/]*/[^?]*\?\w+=", url.password or "") and url.database is None
        has_shared_port = "," in url.query.get("host", "") and "," not in url.query.get("port", ",")
        if not (has_query_in_password or has_shared_port or re.search("[,%]", url.host or "")):
            return url
    return None


def _parse_libpq_string(text: str) -> URL:
    """Return the URL for `text` with several hosts, a percent-encoded socket directory, or `keyword=value` pairs."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        parameters = conninfo_to_dict(re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", text))
    except ProgrammingError as error:
        if option := re.search(r'(?:URI query parameter:|connection option) "(\w+)"', str(error)):
            raise InvalidInput(f"database_url has an unknown option, {option[1]!r}.") from None
        raise InvalidInput(INVALID_URL_MESSAGE) from None
    except UnicodeError:
        raise InvalidInput(INVALID_URL_MESSAGE) from None
    query = {name: str(value) for name, value in parameters.items() if value}
    if "port" in query and "," not in query["port"]:  # libpq applies a single port to every host
        query["port"] = ",".join([query["port"]] * len(query.get("host", "").split(",")))
    username = query.pop("user", None)
    password = query.pop("password", None) if username else None  # a URL renders no password without a username
    return URL.create(POSTGRES_DRIVER, username, password, database=query.pop("dbname", ""), query=query)


def _validate_postgres_url(url: URL) -> None:
    from psycopg import ProgrammingError
    from psycopg.conninfo import make_conninfo, timeout_from_conninfo

    try:
        _, parameters = url.get_dialect()().create_connect_args(url)
    except ArgumentError, ValueError:
        raise InvalidInput(f"{INVALID_URL_MESSAGE} With several hosts, give each a numeric port.") from None
    # An unencoded @ leaves part of the password in the host or the database name, which connection errors quote.
    if "@" in (url.host or "") + parameters.get("host", "")[1:] or re.search("@.*/", url.database or ""):
        raise InvalidInput(INVALID_URL_MESSAGE)
    try:
        make_conninfo(**parameters)
        timeout_from_conninfo(dict(parameters))
    except ProgrammingError as error:
        raise InvalidInput(f"database_url has an invalid option: {str(error).strip()}.") from None
