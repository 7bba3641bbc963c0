"""Time each dashboard page in Chromium, and its API requests alone. breadth.py runs this module."""

import shutil
import statistics

from client_calls import open_connection, send_raw_request
from playwright.sync_api import sync_playwright
from timing import time_call

from support.deployment import ADMIN_KEY

TABLE_HEADER = ["Until drawn", "Chromium", "Its API calls alone"]
PAGES = {
    "Trade-offs": ("/#trade-offs", ".plot .hybrid[data-id]"),
    "A user": ("/#user=user-1", ".item-list li"),
    "Operations": ("/#operations", ".comparison .plot path.first"),
    "API explorer": ("/docs", ".opblock"),
}
"""Each page's path, and the selector of an element that exists once the page has rendered."""
SLIDER_TARGET_SELECTORS = {"Trade-offs": ".headline", "A user": ".item-list"}
"""The element that is rendered again after a slider moves."""
REPEAT_COUNT = 3
# Runs in the page, because Playwright's own waits poll too coarsely.
WAIT_FOR_RENDER_SCRIPT = """async ([selector, moveSlider]) => {
  const getContent = () => document.querySelector(selector)?.firstChild; // replaced by each render
  const [startTime, oldContent] = moveSlider ? [performance.now(), getContent()] : [0, undefined];
  if (moveSlider) {
    const slider = document.querySelector("[aria-label='Keep accuracy']");
    slider.value = slider.max;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
  }
  while (getContent() === oldContent) {
    if (performance.now() - startTime > 10000) throw new Error(`Selector ${selector} did not render within 10 s`);
    await new Promise(requestAnimationFrame);
  }
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // after the next paint
  return performance.now() - startTime;
}"""


def measure_page(browser, api, name):
    """Return (render ms, API ms) for a load with an empty browser cache, and for a slider move if the page has one."""
    origin = str(api.base_url).rstrip("/")
    path, ready_selector = PAGES[name]
    api_requests = []

    def record_request(request):
        if request.resource_type in ("xhr", "fetch"):
            api_requests.append((request.method, request.url.removeprefix(origin), request.post_data_json))

    def measure_render(selector, move_slider):
        render_ms = page.evaluate(WAIT_FOR_RENDER_SCRIPT, [selector, move_slider])
        with open_connection(api) as connection:
            api_seconds = sum(time_call(send_raw_request, connection, *request) for request in api_requests)
        api_requests.clear()
        return render_ms, 1000 * api_seconds

    with browser.new_page(viewport={"width": 1300, "height": 900}) as page:
        page.on("request", record_request)
        page.add_init_script(f"sessionStorage.setItem('paretorec-key', '{ADMIN_KEY}')")
        page.goto(origin + path)
        timings = [measure_render(ready_selector, move_slider=False)]
        if name in SLIDER_TARGET_SELECTORS:
            timings.append(measure_render(SLIDER_TARGET_SELECTORS[name], move_slider=True))
        return timings


def measure_pages(api):
    """Yield table rows of median milliseconds."""
    with sync_playwright() as playwright:
        executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        for name in PAGES:
            runs = [measure_page(browser, api, name) for _ in range(REPEAT_COUNT)]
            for label, timings in zip((name, f"{name}, after a slider moves"), zip(*runs, strict=True), strict=False):
                yield [label, *(f"{statistics.median(samples):,.0f}" for samples in zip(*timings, strict=True))]
        browser.close()
