"""The asyncio client. After editing it, run `python scripts/generate_sync_client.py` to update `sync_client.py`."""

# Decoded JSON is Any. A test checks the fields of the declared types against the server's OpenAPI schema.
# mypy: disable-error-code="no-any-return"

import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import batched, count
from typing import Any, Self, Unpack

import httpx

from paretorec.client import retry, types
from paretorec.client.batching import RecordBatcher, assign_event_id, compute_user_batch_size, reject_single_record
from paretorec.client.config import DEFAULT_RETRY_COUNT, DEFAULT_TIMEOUT_SECONDS, DEFAULT_URL, build_httpx_options
from paretorec.client.encoding import (
    decode_response,
    encode_json,
    encode_path_segment,
    encode_query_value,
    encode_upload,
)
from paretorec.client.errors import ApiError, ClientError, Unreachable

JOB_POLL_INTERVAL_SECONDS = 0.5


class AsyncClient:
    """An asyncio client, which tasks may share.

    `key` defaults to `PARETOREC_API_KEY`. `timeout` is in seconds and applies to each attempt. `retries` is the number
    of attempts after the first. `httpx_options` go to `httpx.AsyncClient`.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        retries: int = DEFAULT_RETRY_COUNT,
        **httpx_options: Any,
    ) -> None:
        self.retries = retries
        self._http = httpx.AsyncClient(**build_httpx_options(url, key, timeout, httpx_options))

    async def close(self) -> None:
        """Close the connection pool."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.close()

    # Recommendations

    async def recommend(
        self, user_id: str | None = None, *, cursor: str | None = None, **options: Unpack[types.RecommendationOptions]
    ) -> types.Recommendations:
        """Return recommendations for `user_id`, or for an anonymous visitor if it is None."""
        return await self._request("POST", "/v1/recommendations", {"user_id": user_id, "cursor": cursor, **options})

    async def pages(
        self, user_id: str | None = None, **options: Unpack[types.RecommendationOptions]
    ) -> AsyncIterator[types.Recommendations]:
        """Yield successive pages of `n` items, with no item repeated. Each page is requested on demand."""
        body: dict[str, Any] = {"user_id": user_id, **options}
        while True:
            page = await self._request("POST", "/v1/recommendations", body)
            body["cursor"] = page["next_cursor"]
            yield page
            if not body["cursor"]:
                return

    async def recommend_each(
        self, user_ids: Iterable[str], **options: Unpack[types.RecommendationOptions]
    ) -> AsyncIterator[types.Recommendations]:
        """Yield a response for each of `user_ids`, in order. Each batch is requested on demand."""
        if isinstance(user_ids, str):
            raise TypeError("user_ids must be an iterable of ids, not a str. Call recommend for a single user.")
        for batch in batched(user_ids, compute_user_batch_size(options), strict=False):
            for response in await self._request("POST", "/v1/recommendations/batch", {"user_ids": batch, **options}):
                yield response

    async def recommend_page(self, user_id: str | None, rows: Iterable[types.PageRow]) -> list[types.Recommendations]:
        """Return a list for each of `rows`, with no item in two of them. `user_id` is None for an anonymous visitor."""
        page = await self._request("POST", "/v1/recommendations/page", {"user_id": user_id, "rows": list(rows)})
        return page["rows"]

    async def similar(
        self, item_id: str, *, n: int = 10, user_id: str | None = None, **filters: Unpack[types.FilterOptions]
    ) -> types.SimilarItemsResponse:
        """Return the `n` items most similar to `item_id` that pass `filters`, and that `user_id` has not had."""
        if not isinstance(filters.get("where_not") or {}, Mapping):
            raise TypeError('where_not must be a mapping here. For timed rules, call recommend with kind="similar".')
        query = {name: encode_query_value(value) for name, value in filters.items()}
        return await self._request(
            "GET", "/v1/similar", query={"item_id": item_id, "n": n, "user_id": user_id, **query}
        )

    async def front(self, strategy: types.Strategy = "hybrid", kind: types.FrontKind = "for-you") -> types.Front:
        """Return the active generation's Pareto front for `strategy`, as measured on lists of `kind`."""
        return await self._request("GET", "/v1/front", query={"strategy": strategy, "kind": kind})

    # Records

    async def add_events(self, events: Iterable[types.Event]) -> types.EventWriteResponse:
        """Store `events` in batches and return the summed counts.

        An event without an `event_id` is assigned one, so that a retry cannot duplicate it.
        """
        reject_single_record("events", events)
        return await self._write_records("/v1/events", map(assign_event_id, events))

    async def events(self, user_id: str, n: int = 50) -> list[types.StoredEvent]:
        """Return the latest `n` events of `user_id`, newest first."""
        return await self._request("GET", "/v1/events", query={"user_id": user_id, "n": n})

    async def merge_items(self, items: Iterable[types.Item]) -> int:
        """Upsert `items` in batches and return their count. An omitted field keeps its value, and None clears it."""
        reject_single_record("items", items)
        counts = await self._write_records("/v1/items", items)
        return counts["stored"]

    async def item(self, item_id: str) -> types.StoredItem:
        """Return the stored fields of `item_id`."""
        return await self._request("GET", f"/v1/items/{encode_path_segment(item_id)}")

    async def update_item(self, item_id: str, **fields: Unpack[types.ItemFields]) -> types.StoredItem:
        """Set `fields` on the existing item `item_id` and return the updated item."""
        return await self._request("PATCH", f"/v1/items/{encode_path_segment(item_id)}", fields)

    async def delete_item(self, item_id: str) -> None:
        """Delete `item_id` from the catalogue."""
        await self._request("DELETE", f"/v1/items/{encode_path_segment(item_id)}")

    async def merge_users(self, users: Iterable[types.User]) -> int:
        """Upsert `users` in batches and return their count. An omitted attribute is kept, and None removes it."""
        reject_single_record("users", users)
        counts = await self._write_records("/v1/users", users)
        return counts["stored"]

    async def user(self, user_id: str) -> types.StoredUser:
        """Return the stored attributes of `user_id`."""
        return await self._request("GET", f"/v1/users/{encode_path_segment(user_id)}")

    async def erase_user(self, user_id: str) -> None:
        """Delete `user_id` with their events and priority."""
        await self._request("DELETE", f"/v1/users/{encode_path_segment(user_id)}")

    async def merge_guest(self, source_user_id: str, target_user_id: str) -> types.UserMergeResponse:
        """Move the events of the guest `source_user_id` to `target_user_id`, whom both ids name from then on."""
        body = {"source_user_id": source_user_id, "target_user_id": target_user_id}
        return await self._request("POST", "/v1/user-merges", body)

    # Imports

    async def import_file(
        self, kind: types.RecordKind, file: str | os.PathLike[str] | bytes, **options: Unpack[types.ImportOptions]
    ) -> dict[str, Any]:
        """Upload `file`, a path or the content itself, and return the import's summary once it has finished.

        With `complete`, a file that would take most items off sale raises an ApiError whose `field` is "confirm",
        unless `confirm` is true.
        """
        content, query = encode_upload(file, options)
        path = f"/v1/admin/imports/{encode_path_segment(kind)}"
        return await self._send_with_retries("POST", path, content, query, is_idempotent=False, is_slow=True)

    async def list_imports(self) -> list[types.Import]:
        """Return the latest 100 imports, newest first."""
        return await self._request("GET", "/v1/admin/imports")

    async def undo_import(self, import_id: int) -> types.UndoResponse:
        """Remove the events that `import_id` added, or restore the items or users that it changed."""
        path = f"/v1/admin/imports/{import_id:d}/undo"
        return await self._send_with_retries("POST", path, is_idempotent=False, is_slow=True)

    # Priorities

    async def priority(self, user_id: str) -> types.NamedValues | None:
        """Return the objective weights stored for `user_id`, or None."""
        stored_priority = await self._fetch_stored_priority(user_id)
        return stored_priority.get("priority")

    async def get_keep(self, user_id: str) -> types.NamedValues | None:
        """Return the `keep` thresholds stored with the priority of `user_id`, or None."""
        stored_priority = await self._fetch_stored_priority(user_id)
        return stored_priority.get("keep")

    async def set_priority(
        self, user_id: str, priority: types.Weights | None, keep: types.Weights | None = None
    ) -> None:
        """Replace the `priority` and `keep` of `user_id`. With `priority=None`, the rules and the default apply."""
        path = f"/v1/priorities/{encode_path_segment(user_id)}"
        if priority is None:
            await self._request("DELETE", path)
        else:
            await self._request("PUT", path, {"priority": priority, "keep": keep} if keep else priority)

    async def set_default_priority(self, priority: types.Weights | None, keep: types.Weights | None = None) -> None:
        """Replace the default `priority` and `keep`. With `priority=None`, the server's settings apply."""
        path = "/v1/admin/default-priority"
        if priority is None:
            await self._request("DELETE", path)
        else:
            await self._request("PUT", path, {"priority": priority, "keep": keep})

    # Scenarios

    async def list_scenarios(self) -> list[types.StoredScenario]:
        """Return every scenario, sorted by name."""
        return await self._request("GET", "/v1/admin/scenarios")

    async def get_scenario(self, name: str) -> types.ListFields:
        """Return the fields of the scenario `name`."""
        return await self._request("GET", f"/v1/admin/scenarios/{encode_path_segment(name)}")

    async def set_scenario(self, name: str, **fields: Unpack[types.ListFields]) -> None:
        """Create or replace the scenario `name`."""
        await self._request("PUT", f"/v1/admin/scenarios/{encode_path_segment(name)}", fields)

    async def delete_scenario(self, name: str) -> None:
        """Delete the scenario `name`."""
        await self._request("DELETE", f"/v1/admin/scenarios/{encode_path_segment(name)}")

    # Keys and tokens

    async def create_token(
        self, user_id: str, expires_in_seconds: int = 3600, scenarios: list[str] | None = None
    ) -> types.TokenResponse:
        """Return a token that a browser may hold for `user_id`. With `scenarios`, each list must name one of them."""
        body = {"user_id": user_id, "expires_in_seconds": expires_in_seconds, "scenarios": scenarios}
        return await self._request("POST", "/v1/tokens", body)

    async def create_key(self, name: str, access: types.KeyAccess = "api") -> types.CreatedKey:
        """Create the key `name`. Only this response contains the key itself."""
        content = encode_json({"name": name, "access": access})
        return await self._send_with_retries("POST", "/v1/admin/keys", content, is_idempotent=False)

    async def list_keys(self) -> list[types.StoredKey]:
        """Return the named keys, oldest first, including the revoked ones."""
        return await self._request("GET", "/v1/admin/keys")

    async def revoke_key(self, name: str) -> None:
        """Revoke the key `name` and the tokens that it issued."""
        await self._request("DELETE", f"/v1/admin/keys/{encode_path_segment(name)}")

    # Experiments

    async def propose_arms(
        self, *, scenario: str | None = None, count: int | None = None, keep: types.Weights | None = None
    ) -> types.ArmProposal:
        """Return a control and up to `count` well-spread arms from the front, each satisfying `keep`."""
        fields = {"scenario": scenario, "count": count, "keep": keep}
        body = {name: value for name, value in fields.items() if value is not None}
        return await self._request("POST", "/v1/admin/experiments/propose", body)

    async def plan_experiment(
        self, arms: Sequence[types.Arm], **options: Unpack[types.PlanOptions]
    ) -> types.ExperimentPlan:
        """Return the users and days that an experiment with `arms` needs at the present traffic."""
        return await self._request("POST", "/v1/admin/experiments/plan", {"arms": arms, **options})

    async def start_experiment(
        self, name: str, arms: Sequence[types.Arm], **options: Unpack[types.ExperimentOptions]
    ) -> types.ExperimentReport:
        """Start the experiment `name`. The first of `arms` is the control."""
        content = encode_json({"name": name, "arms": arms, **options})
        return await self._send_with_retries("POST", "/v1/admin/experiments", content, is_idempotent=False)

    async def list_experiments(self) -> list[types.ExperimentSummary]:
        """Return every experiment, newest first."""
        return await self._request("GET", "/v1/admin/experiments")

    async def get_experiment(self, name: str) -> types.ExperimentReport:
        """Return the report of the experiment `name`."""
        return await self._request("GET", f"/v1/admin/experiments/{encode_path_segment(name)}")

    async def stop_experiment(self, name: str) -> types.ExperimentReport:
        """Stop the experiment `name`, and return its final report."""
        return await self._request("POST", f"/v1/admin/experiments/{encode_path_segment(name)}/stop")

    async def promote_arm(
        self, name: str, arm: str | None = None, *, newcomer_arm: str | None = None
    ) -> types.ExperimentReport:
        """Stop the experiment `name`, and make `arm`, or else the winner, its scenario or the default."""
        path = f"/v1/admin/experiments/{encode_path_segment(name)}/promote"
        return await self._request("POST", path, {"arm": arm, "newcomer_arm": newcomer_arm})

    async def undo_promotion(self, name: str) -> types.ExperimentReport:
        """Restore what the promotion of the experiment `name` replaced."""
        path = f"/v1/admin/experiments/{encode_path_segment(name)}/undo"
        return await self._send_with_retries("POST", path, is_idempotent=False)

    async def delete_experiment(self, name: str) -> None:
        """Delete the experiment `name`, which must have ended."""
        await self._request("DELETE", f"/v1/admin/experiments/{encode_path_segment(name)}")

    # Jobs, generations and health

    async def start_job(self, /, **settings: Any) -> types.Job:
        """Queue a training job and return it. `settings` override the server's training settings."""
        return await self._send_with_retries("POST", "/v1/admin/jobs", encode_json(settings), is_idempotent=False)

    async def job(self, job_id: int) -> types.Job:
        """Return the current state of job `job_id`."""
        return await self._request("GET", f"/v1/admin/jobs/{job_id:d}")

    async def jobs(self, limit: int = 50) -> list[types.Job]:
        """Return the latest `limit` jobs, newest first."""
        return await self._request("GET", "/v1/admin/jobs", query={"limit": limit})

    async def wait_for_job(self, job_id: int, timeout: float | None = None) -> types.Job:
        """Poll job `job_id` until it succeeds, fails or is cancelled, and return it.

        Raise TimeoutError after `timeout` seconds. The job then continues to run.
        """
        start_time = time.monotonic()
        while True:
            job = await self.job(job_id)
            if job["status"] not in ("queued", "running"):
                return job
            if timeout is not None and time.monotonic() - start_time >= timeout:
                raise TimeoutError(f"Job {job_id} is still {job['status']} after timeout={timeout:g} seconds.")
            await retry.sleep_async(JOB_POLL_INTERVAL_SECONDS)

    async def cancel_job(self, job_id: int) -> types.Job:
        """Request the cancellation of job `job_id` and return the job."""
        return await self._request("POST", f"/v1/admin/jobs/{job_id:d}/cancel")

    async def generations(self) -> list[types.Generation]:
        """Return the stored generations, newest first."""
        return await self._request("GET", "/v1/admin/generations")

    async def activate(self, generation_id: int) -> types.Generation:
        """Activate `generation_id`, which may be older or newer than the active generation, and return it."""
        return await self._request("POST", f"/v1/admin/generations/{generation_id:d}/activate")

    async def analytics(
        self, days: int = 7, *, interval: str = "day", scenario: str | None = None, kind: str | None = None
    ) -> types.AnalyticsReport:
        """Return the lists served in the last `days` UTC days, with their clicks, purchases and revenue."""
        query = {"days": days, "interval": interval, "scenario": scenario, "kind": kind}
        return await self._request("GET", "/v1/admin/analytics", query=query)

    async def is_ready(self) -> bool:
        """Return whether a recommendation request would succeed now. The check is not retried."""
        try:
            await self._send_with_retries("GET", "/health/ready", max_retries=0)
        except ApiError, Unreachable:
            return False
        return True

    async def _fetch_stored_priority(self, user_id: str) -> dict[str, Any]:
        """Return the `priority` and `keep` of `user_id` under those keys, or an empty dict if none is stored."""
        try:
            response = await self._request("GET", f"/v1/priorities/{encode_path_segment(user_id)}")
        except ApiError as error:
            if (error.status, error.field) == (404, "user_id"):
                return {}
            raise
        return response if isinstance(response.get("priority"), dict) else {"priority": response}

    async def _write_records(self, path: str, records: Iterable[Any]) -> Any:
        """POST `records` to `path` in batches, and return a dict of the responses' summed counts."""
        batcher = RecordBatcher(records)
        total_counts = Counter[str]()
        try:
            for content in batcher.iterate_bodies():
                total_counts.update(await self._send_with_retries("POST", path, content))
        except ClientError as error:
            error.unsent = batcher.iterate_unsent_records()
            raise
        return dict(total_counts)

    async def _request(self, method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None) -> Any:
        """Send `body` as JSON, with the values of `query` that are not None, and return the decoded response."""
        content = None if body is None else encode_json(body)
        params = {name: value for name, value in (query or {}).items() if value is not None}
        return await self._send_with_retries(method, path, content, params)

    async def _send_with_retries(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        is_idempotent: bool = True,
        max_retries: int | None = None,
        is_slow: bool = False,
    ) -> Any:
        """Send an encoded request and return the decoded response. `max_retries` defaults to `self.retries`.

        With `is_slow`, the wait for the response has no timeout.
        """
        timeout = httpx.Timeout(**self._http.timeout.as_dict() | {"read": None}) if is_slow else self._http.timeout
        max_retries = self.retries if max_retries is None else max_retries
        result: retry.AttemptResult
        for attempt_index in count():
            try:
                result = await self._http.request(method, path, params=params, content=content, timeout=timeout)
            except httpx.RequestError as error:
                result = error
            if attempt_index >= max_retries or not retry.is_retryable(result, is_idempotent):
                break
            await retry.sleep_async(retry.compute_backoff_seconds(result, attempt_index))
        if isinstance(result, httpx.RequestError):
            cause = f"{type(result).__name__}: {result}".removesuffix(": ")
            raise Unreachable(f"No response from {result.request.url.netloc.decode()} ({cause}).") from result
        if attempt_index > 0 and method == "DELETE" and result.status_code == 404:
            return None  # an earlier attempt deleted the record, and its response was lost
        return decode_response(result)
