"""Routes for the dashboard and the API explorer. The files hold no data, so they need no key."""

from pathlib import Path

import fastapi_swagger
from fastapi.responses import FileResponse, RedirectResponse

from paretorec import dashboard
from paretorec.api.dependencies import create_router
from paretorec.auth import Access
from paretorec.errors import NotFound

router = create_router(Access.PUBLIC, include_in_schema=False)

DASHBOARD_DIRECTORY = Path(dashboard.__file__).parent
SWAGGER_DIRECTORY = Path(fastapi_swagger.__file__).parent / "resources"
# Explicit, since some systems' MIME tables give scripts a type that browsers reject for modules.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
ASSET_PATHS = {
    path.relative_to(directory).as_posix(): path
    for directory in (DASHBOARD_DIRECTORY, SWAGGER_DIRECTORY)
    for path in directory.rglob("*")
    if path.suffix in (".js", ".css", ".svg")
}
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
TRUSTED_TYPES_DIRECTIVES = "; require-trusted-types-for 'script'; trusted-types 'none'"
"""Stops the browser from parsing any string as HTML. Swagger UI is exempt, since it renders Markdown."""


@router.get("/")
async def show_dashboard() -> FileResponse:
    return _build_file_response(DASHBOARD_DIRECTORY / "index.html", CONTENT_SECURITY_POLICY + TRUSTED_TYPES_DIRECTIVES)


@router.get("/docs")
async def show_explorer() -> FileResponse:
    return _build_file_response(DASHBOARD_DIRECTORY / "explorer" / "index.html", CONTENT_SECURITY_POLICY)


@router.get("/docs/")
async def redirect_to_explorer() -> RedirectResponse:
    """Redirect, since the page's links are relative to `/docs`. The target is relative to keep a proxy's prefix."""
    return RedirectResponse("../docs")


@router.get("/assets/{name:path}")
async def read_asset(name: str) -> FileResponse:
    if name not in ASSET_PATHS:
        raise NotFound("There is no such asset. The dashboard is at /.")
    return _build_file_response(ASSET_PATHS[name], CONTENT_SECURITY_POLICY)


def _build_file_response(path: Path, policy: str) -> FileResponse:
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",  # otherwise an upgrade could mix old and new modules
    }
    return FileResponse(path, headers=headers, media_type=MEDIA_TYPES[path.suffix])
