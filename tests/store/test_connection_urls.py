"""Parsing and validation of `database_url` and `redis_url`."""

import socket
import threading
from contextlib import closing
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from paretorec.errors import InvalidInput
from paretorec.settings import Settings
from paretorec.store import items
from paretorec.store.database import Database
from paretorec.store.database_url import parse_database_url
from paretorec.store.redis_cache import RedisCache
from paretorec_offline.data_io.importer import import_file
from support.postgres import find_free_port


def open_database(tmp_path, url):
    return closing(Database.open(Settings(home=tmp_path, database_url=url)))


def get_connection_parameters(database):
    with database.connect() as connection:
        return connection.connection.dbapi_connection.info.get_parameters()


@pytest.fixture(scope="module")
def database_name(postgres):
    return postgres.create_database().rsplit("/", 1)[1]


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://postgres:p%40ss@127.0.0.1:{closed_port},127.0.0.1:{port}/{name}?target_session_attrs=read-write",
        "postgres://127.0.0.1:{closed_port},127.0.0.1:{port}/{name}?user=postgres&password=a@b",
        "postgresql://127.0.0.1:{port}/{name}?user=postgres&application_name=a@b",
        "postgresql+psycopg://postgres@/{name}?host=127.0.0.1:{closed_port}&host=127.0.0.1:{port}",
        "postgresql://postgres@/{name}?host=127.0.0.1,127.0.0.1&port={closed_port},{port}",
        "postgresql://postgres@/{name}?host=127.0.0.1,127.0.0.1&port={port}",
        "postgresql://postgres@{encoded_directory}:{port}/{name}",
        "postgresql://postgres@/{name}?host={directory}&port={port}",
        "postgresql+psycopg2://postgres:a/b?c#d%@127.0.0.1:{port}/{name}?options=-c+work_mem%3D5MB",
        "host=127.0.0.1,127.0.0.1 port={port} user=postgres password='a b+c' dbname={name} options='-c work_mem=5MB'",
    ],
)
def test_database_url_connects_and_round_trips(tmp_path, postgres, database_name, template):
    directories = {"directory": postgres.directory, "encoded_directory": quote(str(postgres.directory), safe="")}
    url = template.format(closed_port=find_free_port(), port=postgres.port, name=database_name, **directories)
    with open_database(tmp_path, url) as database:
        assert get_connection_parameters(database)["dbname"] == database_name
    assert parse_database_url(Settings(database_url=database.url.render_as_string(hide_password=False))) == database.url


def test_multi_host_url_skips_read_only_servers_by_default(tmp_path, postgres, database_name):
    url = f"postgresql://postgres@127.0.0.1:{postgres.port},127.0.0.1:{postgres.port}/{database_name}"
    with pytest.raises(OperationalError, match="session is read-only"):
        open_database(tmp_path, f"{url}?options=-c%20default_transaction_read_only%3Don")


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_multi_host_url_preserves_any_encoded_password(password):
    url = parse_database_url(Settings(database_url=f"postgresql://u:{quote(password, safe='')}@a:1,b:2/name"))
    assert url.password == password
    assert parse_database_url(Settings(database_url=url.render_as_string(hide_password=False))) == url


def test_url_parameters_override_defaults(tmp_path, postgres):
    with open_database(tmp_path, f"{postgres.create_database()}?connect_timeout=17&keepalives_idle=99") as database:
        parameters = get_connection_parameters(database)
    expected = {"connect_timeout": "17", "keepalives_idle": "99", "keepalives_count": "3"}
    assert {name: parameters[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("postgresql://u:hunter22@127.0.0.1/name?ssl=true", "ssl"),
        ("postgresql://u:hunter22@127.0.0.1:1,127.0.0.1:2/name?schema=public", "schema"),
        ("postgresql://u:hunter22@127.0.0.1/name?connect_timeout=soon", "connect_timeout"),
        ("postgresql://u:hunter22@127.0.0.1:port/name", "numeric port"),
        ("postgresql://u:a@hunter22@127.0.0.1/name", "%40"),
        ("postgresql://u:a@hunter22/b@127.0.0.1/name", "%40"),
        ("postgresql://u:hunter22%zz@127.0.0.1:1,127.0.0.1:2/name", "Percent-encode"),
        ("host=127.0.0.1 password=a hunter22", "must look like"),
        ("mysql://u:hunter22@127.0.0.1/name", "must look like"),
    ],
)
def test_invalid_database_url_error_omits_password(url, expected_message):
    with pytest.raises(InvalidInput, match=expected_message) as error_info:
        parse_database_url(Settings(database_url=url))
    assert "hunter22" not in str(error_info.value)


def test_sql_ascii_database_stores_any_text(tmp_path, postgres):
    (path := tmp_path / "events.csv").write_text("user_id,item_id\nzoë,日本\n")
    with open_database(tmp_path, postgres.create_database("ENCODING 'SQL_ASCII' TEMPLATE template0")) as database:
        import_file(database, "events", path)
        with database.write() as connection:
            items.merge_items(connection, [{"item_id": "日本", "title": "Café 🍵", "attributes": {"größe": "é"}}])
            (item,) = items.read_changed_items(connection)
            assert connection.scalar(text("SELECT user_id FROM users")) == "zoë"
    assert (item.item_id, item.title, item.attributes) == ("日本", "Café 🍵", {"größe": "é"})


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("redis://:hunter22@127.0.0.1/0?ssl=true", "'ssl'.*rediss://"),
        ("redis://:hunter22@127.0.0.1/0?db=1&ssl_cert_reqs=none", "'ssl_cert_reqs'.*rediss://"),
        ("rediss://:hunter22@127.0.0.1/0?ssl_cert_reqs=perhaps", "value.*'ssl_cert_reqs'"),
        ("redis://:hunter22@127.0.0.1/0?decode_responses=true", "'decode_responses'"),
        ("redis://:hunter22@127.0.0.1/0?retry=3", "'retry'"),
        ("redis://:hunter22@127.0.0.1/0?socket_timeout=soon", "value.*'socket_timeout'"),
        ("redis://:hunter22@127.0.0.1/0?socket_timeout=-1", "value.*'socket_timeout'"),
        ("redis://:hunter22@127.0.0.1/0?protocol=9", "value.*'protocol'"),
        ("redis://:hunter22@127.0.0.1/0?encoding=none", "value.*'encoding'"),
        ("redis://:123?hunter22@127.0.0.1/0", "Percent-encode"),
        ("redis://:hunter22/a@127.0.0.1/0", "Percent-encode"),
        ("127.0.0.1:6379", "must look like"),
    ],
)
def test_invalid_redis_url_error_omits_password(url, expected_message):
    with pytest.raises(InvalidInput, match=expected_message) as error_info:
        RedisCache(Settings(redis_url=url))
    assert "hunter22" not in str(error_info.value)


@pytest.mark.parametrize(
    "url",
    [
        "rediss://u:p@127.0.0.1/0?ssl_cert_reqs=none&ssl_check_hostname=false&socket_timeout=0.5&max_connections=9",
        "redis://127.0.0.1?password=a@b&db=2&protocol=2&client_name=shop&health_check_interval=30",
        "unix:///run/redis.sock?db=1",
    ],
)
def test_valid_redis_options_are_accepted(url):
    with closing(RedisCache(Settings(redis_url=url))) as cache:
        assert cache.is_available


def test_malformed_redis_response_is_a_cache_miss():
    def send_malformed_response(listener):
        with listener.accept()[0] as client:
            client.recv(1000)
            client.sendall(b":not-a-number\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_malformed_response, args=[listener], daemon=True).start()
        with closing(RedisCache(Settings(redis_url=f"redis://127.0.0.1:{listener.getsockname()[1]}"), 10)) as cache:
            assert cache.get(["key"]) == [None]
            assert not cache.is_available
