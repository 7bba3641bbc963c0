"""The Python client for the HTTP API. It imports httpx and no server module."""

from paretorec.client.async_client import AsyncClient
from paretorec.client.errors import ApiError, ClientError, Unreachable
from paretorec.client.sync_client import Client
from paretorec.client.types import Event, Front, Item, Job, Listed, Recommendations, User

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "ClientError",
    "Event",
    "Front",
    "Item",
    "Job",
    "Listed",
    "Recommendations",
    "Unreachable",
    "User",
]
