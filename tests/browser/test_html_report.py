import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from kensa.reports.html import page as html
from made_runs import case, hostile, refund_trial, run, showcase

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*QUIET, "--disable-quic"]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def view(browser, tmp_path):
    """Opens a run's page offline. It may raise nothing, ask nothing and load nothing."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
    page, file, surprises = context.new_page(), tmp_path / "report.html", []
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda what: surprises.append(what))
    page.on("request", lambda asked: asked.url == file.as_uri() or surprises.append(asked.url))

    def open_page(result):
        file.write_bytes(html.render_html(result))
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert surprises == []


def shown(page):
    return page.locator(".case:visible .label").all_inner_texts()


def opened(page, label):
    item = page.locator(".case", has=page.get_by_text(label, exact=True))
    item.locator("summary.row").click()
    item.locator(".trial").first.wait_for()
    return item


def test_filters_combine(view):
    page = view(showcase())
    assert shown(page) == ["no_receipt", "slow", "damaged", "later", "order_status"]
    page.select_option("#tag", "refunds")
    assert shown(page) == ["no_receipt", "damaged"]
    page.select_option("#verdict", "flaky")
    assert shown(page) == ["damaged"]
    page.select_option("#tag", "")
    page.select_option("#verdict", "fails-run")
    assert shown(page) == ["no_receipt", "slow"]
    page.fill("#text", "ARRIVED broken")
    expect(page.locator("#none")).to_be_visible()
    page.select_option("#verdict", "")
    assert shown(page) == ["damaged"]


def test_a_passing_and_a_failing_trial_stand_side_by_side(view):
    left, right = opened(view(showcase()), "damaged").locator(".trial").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    expect(left.locator(".differs").first).to_contain_text('"amount": 29}')
    expect(right.locator(".differs").first).to_contain_text('"amount": 290}')
    expect(left).to_contain_text("Is polite.")
    right.locator("select").select_option(index=2)
    expect(right).not_to_contain_text("290")
    expect(left.locator(".differs")).to_have_count(0)


def test_the_waterfall_places_each_span_in_time(view):
    pane = opened(view(showcase()), "damaged").locator(".trial").first
    whole, *bars = [bar.bounding_box() for bar in pane.locator(".bar").all()]
    starts = [(bar["x"] - whole["x"]) / whole["width"] * 800 for bar in bars]
    assert starts == pytest.approx([0, 300, 500], abs=5)


def test_the_plot_and_the_comparison(view):
    page = view(showcase(baseline=run(case("no_receipt", "ppp"))))
    titles = page.locator("#plot .every title").all_text_contents()
    assert titles == ["pass^1: 58%", "pass^2: 42%", "pass^3: 25%"]
    expect(page.locator("#comparison")).to_contain_text("1 case regressed")


def test_light_and_dark(view):
    page = view(showcase())

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_hostile_text_stays_text(view):
    page = view(hostile())
    page.locator("summary.row").first.click()
    expect(page.locator(".step")).to_have_count(6)
    for part in ("header + main > .notice", ".label", ".tag", ".failure", ".step", "#comparison"):
        expect(page.locator(part).first).to_contain_text("</script><img src=x onerror=alert(1)>")
    expect(page.locator("img")).to_have_count(0)
    page.select_option("#tag", index=1)
    assert len(shown(page)) == 1


@pytest.mark.parametrize("result", [run(), run(case("a", "p"), case("b", "", configured=1))])
def test_a_run_with_little_in_it(view, result):
    page = view(result)
    for row in page.locator("summary.row").all():
        row.click()
    expect(page.locator("#shown")).to_contain_text(f"of {len(result.cases)} cases")
    expect(page.locator("#plot")).to_have_count(0)


def test_a_phone_needs_no_sideways_scrolling(view):
    page = view(showcase())
    page.set_viewport_size({"width": 390, "height": 800})
    opened(page, "damaged")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_500_cases_draw_trials_only_on_demand(view, monkeypatch):
    monkeypatch.setattr(html, "_DETAIL_BUDGET_BYTES", 2_000_000)
    trials = [*map(refund_trial, (29, 29, 290, 29, 290))]
    page = view(run(*(case(f"case_{number}", trials) for number in range(500))))
    expect(page.locator(".step")).to_have_count(0)
    page.fill("#text", "case_499")
    assert shown(page) == ["case_499"]
    item = opened(page, "case_499")
    expect(item.locator(".step")).to_have_count(13)
    item.locator("select").first.select_option(index=3)
    expect(item).to_contain_text("did not fit in the page")
