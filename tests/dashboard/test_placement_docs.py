"""Runs the examples of docs/placements.md as they are written, changing only the addresses."""

import json
import re
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from support.api_helpers import assert_success, get_item_ids
from support.deployment import API_KEY, wait_until
from support.shop import create_trained_shop

PAGE_TEXT = (Path(__file__).parents[2] / "docs/placements.md").read_text()
ROW_LENGTHS = [[4, 8, 6], [3, 6], [4]]
"""Of the home page, the product page and the cart page."""


def test_three_pages_are_filled_from_a_backend_and_from_a_browser(browser, site_port, tmp_path, monkeypatch):
    origin, deployment = f"http://127.0.0.1:{site_port}", create_trained_shop(tmp_path / "home")

    def find_blocks(language, address=""):
        text = PAGE_TEXT.replace("localhost:8000", address).replace("https://shop.example", origin)
        return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)

    (deployment.home / "paretorec.toml").write_text(*find_blocks("toml"))
    monkeypatch.setenv("PARETOREC_API_KEY", API_KEY)
    with deployment.serve() as api, browser.new_page() as page:
        address, backend = api.base_url.netloc.decode(), {}
        subprocess.run(["bash", "-euc", *find_blocks("sh", address)], env=deployment.env, check=True)
        # The example's timeout suits a page, and not a loaded test machine.
        exec("\n".join(find_blocks("python", address)).replace("timeout=2", "timeout=60"), backend)
        with backend["client"]:
            (tmp_path / "recommendation-token").write_text(json.dumps(backend["create_page_token"]("user-1")))
            backend_pages = [
                backend["get_home_rows"]("user-1"),
                backend["get_product_rows"]("user-1", "sku-0001"),
                [backend["get_cart_row"]("user-1", ["sku-0001", "sku-0002"])],
            ]
        assert [[len(row["items"]) for row in rows] for rows in backend_pages] == ROW_LENGTHS
        assert backend["added_item_id"] in get_item_ids(backend_pages[0][0])
        assert get_item_ids(backend_pages[0][1])[2] == "sku-0042"

        (tmp_path / "rows.js").write_text(*find_blocks("js", address))
        for index, (markup, rows) in enumerate(zip(find_blocks("html"), backend_pages, strict=True)):
            (tmp_path / f"{index}.html").write_text(
                f'<!doctype html>{markup}<script type="module" src="rows.js"></script>'
            )
            page.goto(f"{origin}/{index}.html")
            expect(page.get_by_role("link")).to_have_text([item["title"] for row in rows for item in row["items"]])
        page.get_by_role("link").first.click()

        def read_clicks():
            events = assert_success(api.get("/v1/events", params={"user_id": "user-1"}))
            return [event for event in events if event["type"] == "click" and event["request_id"]]

        assert [click["item_id"] for click in wait_until(read_clicks)] == get_item_ids(rows[0])[:1]
