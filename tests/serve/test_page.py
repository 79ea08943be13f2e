"""The review page, in a real browser."""

import pytest
from PIL import Image
from playwright.sync_api import expect

HTML = "<img src=x onerror=document.title=1><b>bold"
KEY = "a-key-for-this-test-only"
expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser, service):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        requested_urls = []
        errors = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(service.address)
        yield page
        assert [url for url in requested_urls if "//127.0.0.1:" not in url] == errors == []


def upload_files(page, files):
    payloads = [{"name": name, "mimeType": "image/png", "buffer": path.read_bytes()} for name, path in files.items()]
    page.set_input_files("#files", payloads)


def test_page_with_keyboard_only_generates_edits_and_copies_report(page, service, pair, write_dicom, tmp_path):
    files = [write_dicom(tmp_path / "frontal.dcm", Image.open(pair[0])), pair[1]]
    report = service.post(files).json()
    expect(page.get_by_text("Draft for research")).to_be_visible()

    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
    chooser.value.set_files(files)

    expect(page.get_by_label("Findings")).to_have_value(report["findings"])
    expect(page.get_by_alt_text("frontal view")).to_have_js_property("naturalWidth", 768)
    expect(page.locator("figure:first-child .boxes div")).to_have_count(len(report["regions"]))
    expect(page.locator("#tags tr")).to_have_count(len(report["tags"]))
    expect(page.locator("li.chosen")).to_contain_text(report["candidates"][report["selected"]]["reason"])
    page.get_by_label("Impression").fill("My own words.")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Copied.")).to_be_visible()
    copied = page.evaluate("() => navigator.clipboard.readText()")
    not_assessed = f"NOT ASSESSED: {', '.join(report['not_assessed'])}"
    expect(page.get_by_text(not_assessed)).to_contain_text("pneumothorax")
    assert copied == f"FINDINGS: {report['findings']}\nIMPRESSION: My own words.\n{not_assessed}\n\n{report['notice']}"


def test_page_with_dropped_file_on_narrow_viewport_does_not_overflow(page, pair):
    page.set_viewport_size({"width": 340, "height": 700})
    transfer = page.evaluate_handle(
        "bytes => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], 'x'.repeat(99))); "
        "return t }",
        list(pair[0].read_bytes()),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.get_by_label("Findings")).to_be_visible()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 340


def test_page_with_html_in_file_name_and_report_escapes_it(page, service, pair):
    report = service.post(pair[:1]).json() | {"findings": HTML, "model": HTML}
    report["candidates"][0].update(findings=HTML, reason=HTML)
    report["tags"][0]["name"] = report["regions"][0]["name"] = HTML
    page.route("**/v1/reports", lambda route: route.fulfill(json=report))

    upload_files(page, {HTML: pair[0]})

    expect(page.get_by_label("Findings", exact=True)).to_have_value(HTML)
    for selector in ("figcaption", "#candidates", "#tags", "#regions", "#model"):
        expect(page.locator(selector)).to_contain_text(HTML)
    assert (page.locator("b").count(), page.locator("img").count()) == (0, 1)


def test_page_with_error_shows_plain_text_and_hides_previous_report(page, pair, tmp_path):
    upload_files(page, {"good.png": pair[0]})
    expect(page.get_by_label("Findings")).to_be_visible()
    (tmp_path / "empty").touch()
    upload_files(page, {HTML: tmp_path / "empty"})
    expect(page.get_by_role("alert")).to_have_text(f"{HTML}: the file is empty. Export the image again.")
    expect(page.get_by_label("Findings")).to_be_hidden()


def test_api_docs_page_loads_without_external_requests(page):
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/chat/completions").first).to_be_visible()


def test_page_with_protected_service_prompts_for_api_key(page, start_service, pair):
    with start_service(LRTA_API_KEY=KEY) as protected_service:
        assert (
            protected_service.client.get("/v1/models", headers={"Authorization": f"Bearer {KEY}x"}).status_code == 401
        )
        assert protected_service.client.get("/healthz").status_code == 200
        page.goto(protected_service.address)
        upload_files(page, {"frontal.png": pair[0]})
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(f"{KEY}\n")
        expect(page.get_by_label("Findings")).to_be_visible()
