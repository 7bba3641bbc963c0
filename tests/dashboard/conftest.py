import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from support.deployment import ADMIN_KEY
from support.shop import create_trained_shop

BROWSER_TIMEOUT_MS = 90_000
"""Only a failing test waits this long."""
PRIORITY_RULES = [{"attributes": {"plan": "explorer"}, "priority": {"diversity": 1}}]
DEFAULT_PAGE_OPTIONS = {"viewport": {"width": 1300, "height": 900}, "reduced_motion": "reduce"}

expect.set_options(timeout=BROWSER_TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, since Playwright runs an event loop that would break `asyncio.run` in other modules."""
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("requires Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    """An admin client for a trained shop, shared by the tests that do not change the active generation."""
    with create_trained_shop(tmp_path_factory.mktemp("shop"), rules=PRIORITY_RULES).serve() as client:
        yield client


@pytest.fixture
def site_port(tmp_path):
    """The port of a second loopback origin, which serves the files in `tmp_path`."""
    (tmp_path / "index.html").write_text("<!doctype html><title>Shop</title>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def page_factory(browser):
    """Yield a function that returns a signed-in page. Fail on any console error or request to another origin."""
    pages, errors = [], []

    def open_page(api, view="", path="", key=ADMIN_KEY, expected_errors=(), **page_options):
        """`expected_errors` are the HTTP statuses and network errors that the test causes, which Chromium logs."""
        origin = f"http://127.0.0.1:{api.base_url.port}/"
        page = browser.new_page(**(DEFAULT_PAGE_OPTIONS | page_options))
        pages.append(page)
        page.set_default_timeout(BROWSER_TIMEOUT_MS)

        def check_console_message(message):
            if message.type == "error" and not any(str(error) in message.text for error in expected_errors):
                errors.append(message.text)

        def check_request(request):
            if not request.url.startswith((origin, "data:")) or ADMIN_KEY in request.url.partition("#")[0]:
                errors.append(request.url)

        page.on("console", check_console_message)
        page.on("pageerror", errors.append)
        page.on("request", check_request)
        page.goto(origin + path + (f"#key={key}" if key else ""))
        if view:
            page.get_by_role("navigation").get_by_role("link", name=view).click()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors
