"""Defaults and validation of the client's constructor arguments."""

import os
from typing import Any

import httpx

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT_SECONDS = 10.0
DEFAULT_RETRY_COUNT = 3
API_KEY_VARIABLE = "PARETOREC_API_KEY"


def build_httpx_options(url: str, key: str | None, timeout: float, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments of an httpx client: `overrides` with the base URL, timeout and headers added.

    No error quotes `key` or `url`, since a caller who swaps the two passes the key as `url`.
    """
    key = (os.environ.get(API_KEY_VARIABLE, "") if key is None else key).strip()
    if not key:
        raise ValueError(f"key is missing. Pass it, or set {API_KEY_VARIABLE}. `paretorec keys` prints the keys.")
    if not key.isprintable():  # httpx would quote the key in its invalid-header error
        raise ValueError("key contains a line break or a control character. Pass a single key.")
    if httpx.URL(url).scheme not in ("http", "https"):
        raise ValueError(f"url must be an http or https URL, such as {DEFAULT_URL}. Pass url first and key second.")
    headers = httpx.Headers(overrides.get("headers"), encoding="utf-8")
    headers["Authorization"] = f"Bearer {key}"
    headers["Content-Type"] = "application/json"
    return overrides | {"base_url": url, "timeout": timeout, "headers": headers}
