"""The dashboard and the HTML report in a real browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.published import Publisher, hostile_replay, mixed_replay, refund
from tests.support.wait import PATIENCE_S

pytestmark = pytest.mark.browser

expect.set_options(timeout=PATIENCE_S * 1000)


def test_from_the_list_to_a_group_to_the_diverging_field(page, serve):
    mixed_replay()
    page.goto(str(serve().base_url))
    page.get_by_role("link", name="shop.app:support").click()
    expect(page.locator(".answer h2")).to_have_text("Changed")
    page.get_by_role("link", name="refund.amount 10 → 9999 at step 4").click()
    page.locator("table a[data-item]").first.click()
    opening = page.locator("[data-opening]")
    expect(opening).to_be_focused()
    expect(opening.locator(".differs .field > *")).to_have_text(["amount", "10", "amount", "9999"])
    expect(opening.locator("ins")).to_be_in_viewport()

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    run_id = page.url.rpartition("/")[2]
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"replay-engine run --run {run_id} --agent shop.app:support"


def test_the_same_way_by_keyboard_with_a_fold_opened_in_place(page, serve):
    publisher = Publisher()
    for _ in range(2):
        publisher.attempt(refund(lookups=5), refund(lookups=5, amount=9999))
    page.goto(str(serve().base_url))
    for address in ("**/replays/nightly", "**/groups/*", "**/runs/*"):
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        page.wait_for_url(address)
    first = page.url
    page.keyboard.press("]")
    page.wait_for_url(lambda url: url != first)
    expect(page.locator("[data-opening]")).to_be_focused()

    rows = page.locator(".row").count()
    for key in "kkk":
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_text("Show 9 unchanged steps")
    page.keyboard.press("Enter")
    expect(page.locator(".row")).to_have_count(rows + 9)
    page.keyboard.press("n")
    expect(page.locator("[data-opening]")).to_be_focused()

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.keyboard.press("t")
    page.keyboard.press("u")
    page.wait_for_url("**/groups/*")
    assert page.evaluate(background) != light


def test_a_new_verdict_arrives_without_reloading(page, serve):
    page.goto(str(serve().base_url))
    expect(page.get_by_text("No replays yet")).to_be_visible()
    publisher = Publisher(planned=2)
    publisher.attempt(refund(), refund())
    page.get_by_role("link", name="shop.app:support").click()
    expect(page.locator(".answer h2")).to_have_text("Cannot tell")
    page.evaluate("window.sameDocument = true")
    page.keyboard.press("j")
    focused = page.locator(":focus").get_attribute("href")

    publisher.attempt(refund(), refund(amount=9999))
    expect(page.locator(".answer h2")).to_have_text("Changed")
    expect(page.locator(":focus")).to_have_attribute("href", focused)
    assert page.evaluate("window.sameDocument")


def test_recorded_markup_does_not_run_even_without_the_security_policy(chromium, serve, command):
    hostile_replay()
    command("report", "--html", "report.html")
    with chromium.new_context(bypass_csp=True) as context:
        page = context.new_page()

        def check():
            expect(page.locator("main")).to_contain_text("<script>window.attacked=1</script>")
            assert page.evaluate("[window.attacked, document.images.length]") == [None, 0]

        page.goto(str(serve().base_url))
        for link in ("a[data-item]", "a[data-item]", "a[data-item]", ".heads a", "a[data-item]"):
            check()
            with page.expect_navigation():
                page.locator(link).first.click()
        check()
        page.get_by_role("link", name="Recorded runs").first.click()
        check()
        page.goto(Path("report.html").absolute().as_uri())
        check()


def test_no_view_scrolls_sideways_on_a_phone(page, serve):
    recorded = refund(question="unbroken" * 60, said="word " * 200, tags={"key": "v" * 200})
    publisher = Publisher(agent="a.very.long.module.path" * 4 + ":agent")
    publisher.attempt(recorded, refund(amount="9" * 300))
    [group] = publisher.end().tally.groups()
    base = serve().base_url
    page.set_viewport_size({"width": 400, "height": 800})
    for path in (
        *("/", "/replays/nightly", f"/replays/nightly/groups/{group.key}"),
        *(f"/replays/nightly/runs/{recorded.id}", "/runs", f"/runs/{recorded.id}"),
        f"/runs/{recorded.id}/steps/5",
    ):
        assert page.goto(f"{base}{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, path


def test_the_html_report_has_the_same_views_and_loads_nothing(page, command):
    mixed_replay()
    command("report", "--html", "report.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    address = Path("report.html").absolute().as_uri()
    page.goto(address)
    expect(page.locator(".view:visible")).to_have_count(1)
    page.get_by_role("link", name="refund.amount 10 → 9999 at step 4").click()
    page.get_by_role("link", name="See it in run").click()
    expect(page.locator("[data-opening]:visible ins")).to_have_text("9999")
    page.get_by_role("link", name="timeline").click()
    expect(page.locator(".view:visible")).to_contain_text("Where is order A1?")
    page.go_back()
    expect(page.locator("[data-opening]:visible")).to_be_focused()
    assert requested == [address]
