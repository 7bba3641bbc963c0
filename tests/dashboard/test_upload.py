"""The upload form sends only the visible options, previews the rows, and removes a summary once it is stale."""

import os
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from support.api_helpers import assert_success, generate_id


@pytest.fixture
def page(page_factory, api):
    opened_page = page_factory(api, "Operations", expected_errors=["ERR_UPLOAD_FILE_CHANGED", 409, 422])
    opened_page.locator("summary").click()
    return opened_page


def select_file(page, file_path, text=None):
    file_path.write_text(text or f"user_id,item_id\n{generate_id()},sku-0001\n")
    page.get_by_label("File", exact=True).set_input_files(file_path)


def send_upload(page, action):
    """Run `action`, and return the query parameters of the upload that it causes."""
    with page.expect_request("**/v1/admin/imports/*") as request:
        action()
    return dict(parse_qsl(urlsplit(request.value.url).query))


def get_summary(page):
    return page.get_by_role("status", name="Import summary")


def test_enter_starts_dry_run_and_new_file_clears_summary_and_options(page, tmp_path):
    page.get_by_label("Type of every event").fill("view")
    page.get_by_label("Dates").select_option("year-first")
    select_file(page, tmp_path / "views.csv")
    query = send_upload(page, lambda: page.get_by_label("Type of every event").press("Enter"))
    assert query == {"type": "view", "dates": "year-first", "name": "views.csv", "dry_run": "true", "preview": "true"}
    expect(get_summary(page)).to_contain_text("Would store 1 event from 1 row of views.csv")

    select_file(page, tmp_path / "orders.csv")
    expect(get_summary(page)).to_have_count(0)
    expect(page.get_by_text("The options for views.csv were cleared.")).to_be_visible()
    expect(page.get_by_label("Type of every event")).to_have_value("")


def test_import_summary_persists_across_views_and_options_are_cleared(page, api, tmp_path):
    pending_routes = []
    page.route("**/v1/admin/imports/events?*", lambda route: pending_routes.append(route))
    select_file(page, tmp_path / "views.csv")
    page.get_by_label("Type of every event").fill("view")
    send_upload(page, page.get_by_role("button", name="Import", exact=True).click)
    page.get_by_role("link", name="Trade-offs").click()
    expect(page.locator(".headline")).to_be_visible()
    with page.expect_response("**/v1/admin/imports/events?*"):
        pending_routes[0].continue_(post_data=(tmp_path / "views.csv").read_bytes())
    page.get_by_role("link", name="Operations").click()
    expect(get_summary(page)).to_contain_text("Stored 1 event")
    expect(page.get_by_label("Type of every event")).to_have_value("")
    expect(page.get_by_label("File", exact=True)).to_have_value("")


def test_file_modified_after_dry_run_is_reported_as_changed(page, api, tmp_path):
    file_path, initial_imports = tmp_path / "catalogue.csv", assert_success(api.get("/v1/admin/imports"))
    expect(page.get_by_label("--complete")).to_be_hidden()
    page.get_by_label("It holds").select_option("items")
    page.get_by_label("--complete").check()
    select_file(page, file_path, "item_id,title\nsku-0001,Mug\n")
    assert send_upload(page, page.get_by_role("button", name="Check only").click)["complete"] == "true"
    expect(get_summary(page)).to_contain_text("Would store")

    file_path.write_text("item_id,title\nsku-0001,Large mug\n")
    os.utime(file_path, (0, file_path.stat().st_mtime + 10))
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.locator(".status-message.danger")).to_contain_text("changed, moved or deleted after you chose it")
    assert assert_success(api.get("/v1/admin/imports")) == initial_imports


def test_menus_assign_unrecognised_columns_and_an_item_import_is_confirmed_and_undone(page, api, tmp_path):
    def get_preview_cells():
        return page.get_by_role("table", name="First rows").locator("tbody tr").first.get_by_role("cell")

    initial_item = assert_success(api.get("/v1/items/sku-0001"))
    page.get_by_label("It holds").select_option("items")
    page.get_by_label("--complete").check()
    select_file(
        page, tmp_path / "lager.csv", "Nr.;title;<i>Wert=</i>\nsku-0001;<img src=x>;1.234,50\nsku-0002;Tasse;2,50\n"
    )
    page.get_by_role("button", name="Check only").click()
    expect(page.get_by_role("heading", name="Which column is item_id?")).to_be_visible()
    expect(get_preview_cells()).to_have_text(["sku-0001", "<img src=x>", "1.234,50"])
    page.get_by_label("Read Nr. as").select_option("item_id")
    expect(get_summary(page)).to_contain_text("The import will need confirmation")
    page.get_by_label("Read <i>Wert=</i> as").select_option("price")
    expect(get_preview_cells()).to_have_text(["sku-0001", "<img src=x>", "1234.5"])
    expect(page.get_by_label("Read <i>Wert=</i> as")).to_be_focused()
    expect(page.get_by_role("table", name="Changes")).to_contain_text(f"sku-0001: {initial_item['price']} → 1234.5")

    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Import", exact=True).click()
    expect(get_summary(page)).to_contain_text("Stored 2 items")
    try:
        assert "available items off sale. Import anyway?" in questions[0]
        assert assert_success(api.get("/v1/items/sku-0001"))["price"] == 1234.5
    finally:  # the shop is shared
        page.get_by_role("button", name="Undo the import of lager.csv").click()
        expect(page.get_by_text("Restored the earlier values of")).to_be_visible()
    assert assert_success(api.get("/v1/items/sku-0001")) == initial_item
