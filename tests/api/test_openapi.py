import os
import subprocess
from pathlib import Path

from support.api_helpers import assert_success
from support.deployment import ADMIN_KEY, COMMAND
from support.shop import create_trained_shop

CHECKS = "not_a_server_error,response_schema_conformance,status_code_conformance,content_type_conformance"
PHASES = os.environ.get("SCHEMATHESIS_PHASES", "examples,fuzzing")
"""Add `coverage` to test every boundary too, which takes several times as long."""
EXCLUDED_OPERATION_IDS = "start_job|upload_file|undo_import"
EXAMPLE_TAGS = {"Recommendations", "Events", "Items", "Users", "Priorities"}


def test_schemathesis_finds_no_server_error_or_schema_violation(tmp_path, create_database_url):
    with create_trained_shop(tmp_path / "home", create_database_url()).serve() as client:
        command = [Path(COMMAND).with_name("schemathesis"), "run", str(client.base_url.join("/openapi.json"))]
        command += ["--header", f"Authorization: Bearer {ADMIN_KEY}", "--checks", CHECKS, "--seed", "0"]
        command += ["--phases", PHASES, "--max-examples", "10", "--generation-database", "none"]
        command += ["--suppress-health-check", "all", "--exclude-operation-id-regex", EXCLUDED_OPERATION_IDS]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, "\n".join(line[:300] for line in result.stdout.splitlines())


def test_every_example_request_body_is_accepted(tmp_path):
    with create_trained_shop(tmp_path).serve() as client:
        document, request_count = assert_success(client.get("/openapi.json")), 0

        def build_example(schema):
            if "$ref" in schema and "examples" not in schema:
                return build_example(document["components"]["schemas"][schema["$ref"].rsplit("/", 1)[1]])
            return schema["examples"][0] if "examples" in schema else [build_example(schema["items"])]

        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                if "requestBody" in operation and operation["tags"][0] in EXAMPLE_TAGS:
                    body = build_example(operation["requestBody"]["content"]["application/json"]["schema"])
                    assert_success(client.request(method, path.format(user_id="17850", item_id="85123A"), json=body))
                    request_count += 1
        assert request_count >= 11
