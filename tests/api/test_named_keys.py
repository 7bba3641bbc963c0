"""Creating, rotating and revoking named keys, across replicas."""

import asyncio
from contextlib import closing

import pytest
from fastapi import HTTPException
from sqlalchemy import event, select

from paretorec.api.access.authenticator import Authenticator
from paretorec.api.access.tokens import Token, TokenSigner
from paretorec.auth import Access, Keys
from paretorec.store import api_keys, schema
from paretorec.store.database import Database
from support.api_helpers import assert_problem, assert_success, build_auth_header, create_key, create_token, generate_id
from support.deployment import API_KEY, wait_until


def get_list_status(client, credential):
    return client.get("/v1/recommendations", headers=build_auth_header(credential)).status_code


def test_old_and_new_keys_overlap_until_the_old_one_is_revoked(shop_deployment, client, replica):
    old_key, new_name = create_key(client), generate_id("key")
    old_token = create_token(client, "user-1", old_key["key"])
    assert get_list_status(replica, old_token) == 200  # before the replica's next poll
    new_key = shop_deployment.run("keys", "create", new_name).stdout.strip()
    valid_credentials = [new_key, create_token(replica, "user-1", new_key), API_KEY]
    assert {get_list_status(replica, key) for key in (old_key["key"], *valid_credentials)} == {200}
    assert_problem(client.get("/v1/admin/keys", headers=build_auth_header(new_key)), 403)

    shop_deployment.run("keys", "revoke", old_key["name"])
    wait_until(lambda: get_list_status(replica, old_key["key"]) == 401)
    assert get_list_status(replica, old_token) == 401
    assert {get_list_status(server, key) for key in valid_credentials for server in (client, replica)} == {200}

    keys = shop_deployment.run_json("keys", "list")
    assert [(key["name"], bool(key["revoked_at"])) for key in keys[-2:]] == [(old_key["name"], True), (new_name, False)]
    assert_success(replica.delete(f"/v1/admin/keys/{old_key['name']}"))
    assert assert_success(replica.get("/v1/admin/keys")) == keys
    with closing(Database.open(shop_deployment.settings)) as database, database.connect() as connection:
        assert new_key not in repr(connection.execute(select(schema.api_keys)).all())


def test_invalid_duplicate_and_unknown_names_are_rejected(client):
    name = create_key(client)["name"]
    assert assert_problem(client.post("/v1/admin/keys", json={"name": name}), 409)["field"] == "name"
    for invalid_name in ("", "a/b", "..", "a\n", "a" * 65):
        assert assert_problem(client.post("/v1/admin/keys", json={"name": invalid_name}))["field"] == "name"
    assert "keys list" in assert_problem(client.delete("/v1/admin/keys/unknown"), 404)["detail"]


def test_known_credentials_need_no_query_and_unknown_ones_share_one(deployment, database):
    with database.write() as connection:
        key, _ = api_keys.create_key(connection, "storefront", "api")
    authenticator, token = Authenticator(Keys.from_settings(deployment.settings), database), Token("user", None)
    statements = []
    event.listen(database.engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))

    async def authenticate_credentials():
        credential = await authenticator.issue_token(key.encode(), token, 2**40)
        assert await authenticator.authenticate(key.encode()) == Access.APPLICATION
        assert await authenticator.authenticate(credential.encode()) == token
        for invalid_credential in (b"wrong", b"eyJ.malformed.\xff"):
            with pytest.raises(HTTPException, match="401"):
                await authenticator.authenticate(invalid_credential)
        assert len(statements) == 1

        foreign_token = TokenSigner("other", []).sign_token(api_keys.compute_digest(key.encode()), token, 2**40)
        unknown_credentials = [foreign_token, *(f"{key}{index}" for index in range(200))]
        attempts = (authenticator.authenticate(credential.encode()) for credential in unknown_credentials)
        assert {error.status_code for error in await asyncio.gather(*attempts, return_exceptions=True)} == {401}
        assert len(statements) == 2

        expired_credential = await authenticator.issue_token(key.encode(), token, 1)
        with pytest.raises(HTTPException, match="expired"):
            await authenticator.authenticate(expired_credential.encode())

    asyncio.run(authenticate_credentials())
