"""Uploaded files hold users' data, so none may outlive its request."""

import tempfile
from contextlib import suppress
from pathlib import Path

from support.api_helpers import assert_success
from support.connections import read_response, send_request
from support.deployment import Deployment, wait_until

UPLOAD_PATH = "/v1/admin/imports/events"
CSV = b"user_id,item_id,timestamp\n" + b"private-user,tea,24/01/02\n" * 1000


def create_orphaned_upload(home):
    directory = Path(tempfile.mkdtemp(prefix="upload-", dir=home))
    (directory / "orders.csv").write_bytes(CSV)
    return directory


def has_open_upload(process):
    with suppress(FileNotFoundError):
        paths = [path for path in Path(f"/proc/{process.pid}/fd").iterdir() if path.is_file()]
        return any(path.read_bytes().startswith(CSV[:100]) for path in paths)


def test_no_upload_outlives_a_killed_server_or_an_erasure(tmp_path):
    startup_orphan = create_orphaned_upload(tmp_path)
    unrelated_file = tmp_path / "upload-20240101" / "orders.csv"
    unrelated_file.parent.mkdir()
    unrelated_file.parent.chmod(0o755)
    unrelated_file.touch()
    with Deployment(tmp_path).serve() as client:
        assert not startup_orphan.exists()
        assert_success(client.put("/v1/users/erased", json={}))

        with send_request(client, "POST", f"{UPLOAD_PATH}?dates=year-first", CSV[:-1], len(CSV)) as connection:
            erasure_orphan = create_orphaned_upload(tmp_path)
            assert_success(client.delete("/v1/users/erased"))
            assert not erasure_orphan.exists()
            connection.sendall(CSV[-1:])
            assert read_response(connection).status == 200
        [event] = assert_success(client.get("/v1/events", params={"user_id": "private-user", "n": 1}))
        assert event["timestamp"].startswith("2024-01-02")

        wait_until(lambda: not has_open_upload(client.process))
        with send_request(client, "POST", UPLOAD_PATH, CSV, 2 * len(CSV)):
            wait_until(lambda: has_open_upload(client.process))
            client.process.kill()
            client.process.wait()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and CSV[:100] in path.read_bytes()]
    assert unrelated_file.exists()
