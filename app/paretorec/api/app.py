"""Builds the FastAPI application from the modules of `routes`."""

import gc
import importlib
import pkgutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.middleware import Middleware
from threadpoolctl import threadpool_limits

from paretorec import logging_config
from paretorec.api import errors, routes
from paretorec.api.access.authenticator import Authenticator
from paretorec.api.access.token_policy import TokenPolicy
from paretorec.api.admission import Admission
from paretorec.api.dependencies import SECURITY_SCHEME, Route
from paretorec.api.fast_path import FastPathMiddleware
from paretorec.api.middleware import ObservabilityMiddleware
from paretorec.api.request_log import RequestLog
from paretorec.api.routes import events, recommendations
from paretorec.api.uploads import remove_orphaned_uploads
from paretorec.auth import Keys
from paretorec.serving.service import Service
from paretorec.settings import Settings, load_settings
from paretorec.store.database import Database

FIRST_ROUTE_MODULE = "recommendations"
"""Routes are matched in order, so this module's routes are registered first."""
FAST_PATHS = ("/v1/recommendations", "/v1/similar", "/v1/events")
GIL_SWITCH_INTERVAL_SECONDS = 0.0005
"""How long a thread may hold the GIL while the event loop waits for it. Python's default is ten times as long."""
PREFLIGHT_CACHE_SECONDS = 7200


class Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        problem_schema = errors.Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        components = document.setdefault("components", {})
        components.setdefault("schemas", {}).update(problem_schema.pop("$defs"), Problem=problem_schema)
        components["securitySchemes"] = {
            SECURITY_SCHEME: {"type": "http", "scheme": "bearer", "description": "`paretorec keys` prints the keys."}
        }
        return document


def create_app(settings: Settings | None = None) -> FastAPI:
    """Return the application for `settings`, which are loaded from the environment if None."""
    app = Application(
        title="paretorec",
        summary="Recommendations with a measured trade-off between accuracy, novelty, diversity, revenue and recency.",
        version=version("paretorec"),
        lifespan=_run_lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.settings = settings or load_settings()
    app.state.keys = Keys.from_settings(app.state.settings)
    app.state.request_log = RequestLog()
    app.state.admission = Admission()
    errors.install_error_handlers(app)
    app.add_middleware(
        ObservabilityMiddleware,
        request_log=app.state.request_log if app.state.settings.log_level in ("debug", "info") else None,
    )
    if app.state.settings.cors_origins:  # added last, so that it is outermost and covers every error response
        app.add_middleware(
            CORSMiddleware,
            allow_origins=app.state.settings.cors_origins,
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["Authorization"],
            expose_headers=["Retry-After", "X-Request-Id"],
            max_age=PREFLIGHT_CACHE_SECONDS,
        )
    _register_routes(app)
    fast_routes = [
        route
        for route in (*recommendations.router.routes, *events.router.routes)
        if isinstance(route, Route) and route.path in FAST_PATHS
    ]
    app.user_middleware.append(Middleware(FastPathMiddleware, fast_routes))  # innermost: inside metrics and logging
    return app


def _register_routes(app: FastAPI) -> None:
    module_names = [module_info.name for module_info in pkgutil.iter_modules(routes.__path__)]
    for module_name in sorted(module_names, key=lambda name: name != FIRST_ROUTE_MODULE):
        module = importlib.import_module(f"{routes.__name__}.{module_name}")
        for router in (member for member in vars(module).values() if isinstance(member, APIRouter)):
            if not all(isinstance(route, Route) for route in router.routes):
                raise TypeError(f"Build the routers of {module.__name__} with create_router, which sets their access.")
            app.include_router(router)
        if hasattr(module, "configure_app"):
            module.configure_app(app)


@asynccontextmanager
async def _run_lifespan(app: FastAPI) -> AsyncIterator[None]:
    logging_config.configure_logging(app.state.settings)
    remove_orphaned_uploads(app.state.settings.home)
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    gc.freeze()  # otherwise each full garbage collection traverses every imported module and blocks all requests
    with (
        closing(Database.open(app.state.settings)) as database,
        threadpool_limits(1),
        app.state.request_log.run_writer(),
    ):
        app.state.service = Service(app.state.settings, database)
        app.state.authenticator = Authenticator(app.state.keys, database)
        app.state.token_policy = TokenPolicy(app.state.service)
        async with app.state.service.run(), app.state.authenticator.run():
            yield
