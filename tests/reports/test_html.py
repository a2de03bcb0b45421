"""The pages, in a real browser."""

import shutil

import pytest
from msgspec.structs import replace

from runner.analysis.comparison import compare_releases
from runner.records import CaseResult, Finding, Metric, OutputResult, Status
from runner.reports import html
from tests.rigs.needs import unavailable
from tests.rigs.reports import (
    HOSTILE_NAMES,
    model_row,
    nights,
    run_of,
    script_row,
    series_of,
    two_releases,
    unlaunched_row,
)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome") or unavailable("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. Every test also proves that it asked for nothing and complained of nothing."""
    contexts, complaints = [], []

    def open_page(text, **options):
        path = tmp_path / f"{len(contexts)}.html"
        path.write_text(text, encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(180_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []


def models(page, section="#jobs"):
    return [name.split()[0] for name in page.locator(f"{section} tbody th:visible").all_inner_texts()]


def test_the_report_gives_the_verdict_the_changes_and_the_causes(show, tmp_path):
    run, comparisons = two_releases(tmp_path)
    finding = Finding("broken", "toggle", "optimization=off", "Passes with optimization=off.", reproducer="repro/1")
    page = show(html.render_run(replace(run, findings=(finding,)), comparisons))
    assert page.inner_text("h1") == "new against old: 1 new failure, 1 regression"
    assert models(page, "#changes") == ["broken", "mended", "slower", "faster"]
    assert page.locator("#changes svg.ratio .span").count() == 3
    assert "Passes with optimization=off." in page.inner_text("#findings")
    assert "MIOpen Error: no solver found" in page.inner_text("#failures")
    assert "dlm run --tags broken --release new" in page.inner_text("#failures")


def test_the_grid_filters_and_sorts(show):
    page = show(html.render_run(*two_releases()))
    worst_first = ["broken", "mended", "slower", "steady", "faster"]
    assert models(page) == worst_first
    page.fill("#jobs input", "BATCH=4")
    assert (models(page), page.inner_text("#jobs output")) == (["steady"], "1 of 5")
    page.fill("#jobs input", "no such model")
    assert page.is_visible("#jobs .nothing")
    page.fill("#jobs input", "")
    page.select_option("#jobs select", "crash")
    assert models(page) == ["mended"]
    page.select_option("#jobs select", "attention")
    assert models(page) == worst_first[:3]
    page.select_option("#jobs select", "")

    change = page.locator("#jobs [data-sort]", has_text="Change")
    change.click()
    assert models(page)[:3] == ["faster", "steady", "slower"]
    change.click()
    assert models(page)[:3] == ["slower", "steady", "faster"]
    change.click()
    assert models(page) == worst_first


def test_a_status_opens_the_job_s_details(show):
    page = show(html.render_run(*two_releases()))
    page.locator("#jobs tr", has_text="steady").locator("[data-details]").last.press("Enter")
    details = page.inner_text("dialog")
    assert "dlm run --tags steady --release new --set batch=4" in details
    assert "Latency of 600 iterations" in details
    assert page.locator("dialog svg.spread path").count() == 2
    page.keyboard.press("Escape")
    assert not page.is_visible("dialog")


def test_every_status_is_a_word_and_readable_in_light_and_dark(show):
    text = html.render_run(run_of(*(unlaunched_row(f"m{at}", status) for at, status in enumerate(Status))), ())
    pages = [show(text, color_scheme=scheme) for scheme in ("light", "dark")]
    backgrounds = []
    for page in pages:
        badges = page.locator("#jobs .badge")
        assert {words.split()[1] for words in badges.all_inner_texts()} == set(map(str, Status))
        colours = badges.evaluate_all("all => all.map(getComputedStyle).map(s => [s.color, s.backgroundColor])")
        assert min(contrast(*pair) for pair in colours) >= 4.5
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert luminance(backgrounds[0]) > 0.8 > 0.1 > luminance(backgrounds[1])
    pages[0].click("#theme")
    assert pages[0].evaluate("getComputedStyle(document.body).backgroundColor") == backgrounds[1]


def luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(*colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def test_hostile_names_are_shown_as_text(show, tmp_path):
    log = tmp_path / "log.txt"
    log.write_text("\n".join(["</template></pre>", *HOSTILE_NAMES]))
    rows = []
    for name in HOSTILE_NAMES:
        said = {"variant": {name: name}, "reason": name, "notes": (name,), "log": log}
        rows.append(model_row(name, release=HOSTILE_NAMES[0], outputs=(OutputResult(name, Status.PASS, name),), **said))
        tests, metrics = (CaseResult(name, Status.FAIL, name),), {name: Metric(1.0, name, "lower")}
        rows.append(script_row(name, "fail", release=HOSTILE_NAMES[1], tests=tests, metrics=metrics, **said))
    findings = tuple(Finding(name, "log", name, name, evidence=(name,), reproducer=name) for name in HOSTILE_NAMES)
    run = run_of(*rows, labels={HOSTILE_NAMES[0]: HOSTILE_NAMES[1]}, findings=findings, problems=tuple(HOSTILE_NAMES))
    comparisons = compare_releases(run, {})
    runs = tuple(replace(each, labels={"a": "</script><img src=x>"}) for each in nights(12))
    history = [
        replace(series_of(name, runs, step_at=6, metric=name), unit=name, machine=name) for name in HOSTILE_NAMES
    ]

    for text in (html.render_run(run, comparisons), html.render_comparisons(comparisons), html.render_history(history)):
        page = show(text)
        page.locator("[data-details]").evaluate_all("all => all.forEach(button => button.click())")
        assert all(name in page.inner_text("main") for name in HOSTILE_NAMES[:4])
        assert page.evaluate("window.hacked") is None
        assert page.locator("img, main script:not(#timeline), dialog script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not set(text) & {"\x00", "\x1b", "\u202e"}


def test_five_thousand_jobs_are_paged_and_all_can_be_found(show):
    sample = model_row("m")
    rows = [replace(sample, job=replace(sample.job, id=f"m{at}", model=f"model-{at}")) for at in range(4999)]
    page = show(html.render_run(run_of(*rows, model_row("last", "fail")), ()))
    shown = page.locator("#jobs tr.shown")
    assert (shown.count(), shown.first.locator("th").inner_text().strip()) == (100, "last")
    page.click("#jobs [data-more]")
    assert shown.count() == 400
    page.fill("#jobs input", "model-4998")
    assert page.inner_text("#jobs output") == "1 of 5,000"
    assert shown.is_visible()


def test_the_report_reads_without_its_script(show):
    page = show(html.render_run(*two_releases()), java_script_enabled=False)
    assert len(models(page)) == 5
    assert not page.is_visible("#jobs input")


def test_the_dashboard_marks_change_points_and_names_the_run_under_the_pointer(show):
    runs = nights(41)
    stepped = series_of("conv", runs, step_at=20)
    page = show(html.render_history([series_of("bert", runs[-1:]), stepped, series_of("x", runs, headline=False)]))
    assert page.inner_text("h1") == "1 regression and 0 improvements in 41 runs"
    assert "1.20.1" in page.inner_text("#events")
    assert page.locator("figure:visible figcaption b").all_inner_texts() == ["conv", "bert"]
    canvas, mark = (page.locator(part).first.bounding_box() for part in (".canvas", ".mark"))
    assert mark["x"] == pytest.approx(canvas["x"] + canvas["width"] / 2, abs=2)

    page.locator(".canvas").first.hover()
    value, run = page.inner_text("#tip").splitlines()
    assert float(value.removesuffix(" ms")) == pytest.approx(stepped.values[20], rel=1e-3)
    assert run.startswith(runs[20].run)
    page.select_option("#trends select", "")
    assert page.locator("figure:visible").count() == 3


def test_a_large_dashboard_draws_the_main_metrics_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr("runner.reports.html.history.MAX_CHARTS", 2)
    runs = nights(12)
    minor = [series_of("conv", runs, metric=f"m{at}", headline=False, step_at=at or None) for at in (0, 6)]
    text = html.render_history([series_of("conv", runs), *minor])
    assert text.count("<figure") == 2
    assert "Not drawn: 1 other series" in text


@pytest.mark.parametrize("values", [[0.0, 0.0], [-3.0, 0.0, 5.0], [1e-320, 1.0], [1.0, 1.0, 1e308]])
def test_a_chart_takes_any_values(show, values):
    page = show(html.render_history([replace(series_of("conv", nights(len(values))), values=values)]))
    assert page.evaluate("document.querySelector('polyline').points.length") == len(values)


def test_empty_pages_say_so(show):
    assert show(html.render_history([])).inner_text("h1") == "No series to show"
    assert show(html.render_comparisons([])).inner_text("h1") == "Nothing to compare"


def test_the_three_banners_differ_and_an_undecided_one_hides_no_slow_row(show):
    def page_of(after, rounds):
        rows = [model_row(f"m{number}", release=name, rounds=rounds) for number in range(30) for name in ("old", "new")]
        slow = [model_row("slow", release=name, p50=p50, rounds=rounds) for name, p50 in (("old", 101), ("new", after))]
        run = run_of(*rows, *slow)
        return show(html.render_run(run, compare_releases(run, {})))

    pages = [page_of(101, 5), page_of(500, 1), page_of(500, 5)]
    assert [page.inner_text(".verdict .state") for page in pages] == ["CLEAR", "UNDECIDED", "NOT CLEAR"]
    colours = {page.evaluate("getComputedStyle(document.getElementById('verdict')).backgroundColor") for page in pages}
    assert len(colours) == 3
    undecided = pages[1]
    assert (models(undecided, "#changes"), models(undecided)[0]) == (["slow"], "slow")
    assert "101 ms to 500 ms" in undecided.inner_text("#open li")
    assert "--rerun-undecided" in undecided.inner_text("#open code")


def test_a_variant_wraps_between_its_settings_only(show):
    variant = {"optimization": "extended", "provider_options.arena_size": 1048576.25, "batch": 128}
    page = show(html.render_run(run_of(model_row("net", variant=variant)), []), viewport={"width": 360, "height": 700})
    lines = page.locator("#jobs tbody th .tight").evaluate_all(
        "spans => spans.map(span => span.getClientRects().length)"
    )
    assert lines == [1, 1, 1]


def test_the_grid_of_two_releases_shows_its_last_column_whole(show):
    rows = [
        model_row("smoke-transformer-fp16", release=release, p50=p50, warnings=("the machine was busy",))
        for release, p50 in (("ort-1.19.2", 0.00572), ("ort-1.20.1", 0.00793))
    ]
    run = run_of(*rows)
    page = show(html.render_run(run, compare_releases(run, {})), viewport={"width": 1280, "height": 700})
    assert "+38.6% inconclusive" in page.inner_text("#jobs")
    assert page.locator("#jobs .scroll").evaluate("grid => grid.scrollWidth - grid.clientWidth") == 0
