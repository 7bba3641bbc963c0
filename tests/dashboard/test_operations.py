"""The Operations view in a real browser, from an empty database to a rollback."""

from playwright.sync_api import expect

from support.api_helpers import assert_problem, assert_success
from support.operations import SMALL_JOB_OPTIONS, PausableDeployment, get_served_generation
from support.shop import get_simulated_shop

UNMAPPED_CSV = "Kunde;Artikel;Menge\nanna;<b>cup</b>;2\n;plate;1\nbert;plate;1\n"


def upload_file(page, file_path, button_name="Import"):
    """Upload `file_path`, and return the locator of the import summary."""
    page.get_by_label("File", exact=True).set_input_files(file_path)
    page.get_by_role("button", name=button_name, exact=True).click()
    return page.get_by_role("status", name="Import summary")


def test_operations_view_uploads_trains_cancels_compares_and_rolls_back(page_factory, tmp_path):
    deployment = PausableDeployment(tmp_path / "home", collapse_floor=0, **SMALL_JOB_OPTIONS)
    events_path = get_simulated_shop().write_files(tmp_path)["events"]
    unmapped_path = tmp_path / "<i>unmapped.csv"
    unmapped_path.write_text(UNMAPPED_CSV)
    event_count = len(get_simulated_shop().events)

    with deployment.serve() as api:
        page = page_factory(api, expected_errors=[422])
        expect(page.get_by_role("heading", name="No data yet")).to_be_visible()
        page.get_by_role("link", name="Upload a file").click()
        record_counts = page.get_by_label("Stored now")
        expect(upload_file(page, events_path)).to_contain_text(f"Stored {event_count:,} events")
        expect(record_counts).to_contain_text(f"Events{event_count:,}")

        page.get_by_role("link", name="A user").click()
        expect(page.get_by_role("heading", name="Nothing has been trained yet")).to_be_visible()
        expect(page.get_by_role("region", name="Their list for now").get_by_role("listitem")).to_have_count(10)
        page.get_by_role("link", name="Go to training").click()

        jobs_table = page.get_by_role("table", name="Jobs")
        train_button = page.get_by_role("button", name="Train now")
        with deployment.pause_at_stage("read events"):
            train_button.click()
            expect(page.locator(".job")).to_contain_text("Read events")
            page.get_by_role("button", name="Cancel job").click()
            expect(jobs_table).to_contain_text("cancelled")
        train_button.click()
        expect(jobs_table).to_contain_text("Made generation 1")

        upload_file(page, unmapped_path)
        expect(page.locator(".status-message.danger")).to_contain_text("--map")
        page.get_by_label("Assign columns").fill("Kunde=user_id\nArtikel=item_id\n")
        summary = upload_file(page, unmapped_path)
        expect(summary).to_contain_text("Stored 2 events from 3 rows")
        expect(summary).to_contain_text("Skipped 1 row: no user_id (line 3).")

        train_button.click()
        expect(record_counts).to_contain_text("Active generation2")
        for generation_id, series in ((2, "first"), (1, "second")):
            hybrids = assert_success(api.get(f"/v1/admin/generations/{generation_id}"))["front"]["hybrids"]
            expect(page.locator(f".plot path.{series}")).to_have_count(len(hybrids))

        other_tab = page_factory(api, expected_errors=[409])
        with other_tab.expect_response("**/choice"):
            other_tab.get_by_role("slider", name="Novelty", exact=True).press("End")
        other_tab.evaluate("Object.defineProperty(document, 'hidden', { value: true })")  # suspends polling
        page.get_by_role("button", name="Roll back to generation 1").click()
        expect(page.get_by_text("Generation 1 is now serving")).to_be_visible()
        assert get_served_generation(api) == 1
        other_tab.get_by_role("button", name="Make this the default").click()
        expect(other_tab.locator(".reload-reason")).to_contain_text("Nothing was saved. Another generation")
        assert_problem(api.get("/v1/admin/default-priority"), 404)

        assert_success(api.post("/v1/admin/generations/2/activate"))
        with other_tab.expect_response("**/v1/front") as front_response:
            other_tab.get_by_role("slider", name="Novelty", exact=True).press("End")
        assert front_response.value.json()["generation"] == 2
        expect(record_counts).to_contain_text("Active generation2")
        expect(page.get_by_role("button", name="Roll back to generation 1")).to_be_visible()
        expect(page.get_by_text("Generation 1 is now serving")).to_have_count(0)

        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="unmapped.csv").click()
        expect(page.get_by_text("Removed 2 events")).to_be_visible()
        expect(record_counts).to_contain_text(f"Events{event_count:,}")
        for tab in (page, other_tab):
            tab.close()  # before the server stops, or polling would log an error
