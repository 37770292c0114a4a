"""Drives the HTML report and the SVG flame graph in headless Chromium."""

import pytest
from browsing import story
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait
from support import (
    HOSTILE_AS_JSON,
    HOSTILE_AS_SHOWN,
    MIB,
    cpu_profile,
    hostile,
    server,
)
from tracefile import HEAP, LEAK_CHECK, RESIDENCY, STACKS, Trace

pytest_plugins = ["browsing"]


def test_html_shows_the_summary_and_the_peak_offline(show):
    page = show(server(), ".html")
    assert page["h1"].text == "/bin/app --port 80"
    assert page.each("#summary .value")[:4] == ["7.81 KiB", "1.46 KiB", "8", "4"]
    assert page["#peak"].text == "peak 7.81 KiB at 12.0 µs"
    assert page.each(".series", "e.classList[1]") == ["rss", "mapped", "heap"]
    assert page.each("#warnings p") == []
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_html_zooms(show):
    page = show(server(), ".html")
    whole = dict(all=100, main=100, serve=88, parse=50, render=38, load_config=13)
    assert page.html_shares() == pytest.approx(whole, abs=1)
    page[".frame[title^=serve]"].click()
    assert page.html_shares() == dict(all=100, main=100, serve=100, parse=57, render=43)
    page["#reset"].click()
    assert page.html_shares() == pytest.approx(whole, abs=1)


def test_html_searches(show):
    page = show(server(), ".html")
    page["body"].send_keys("/")
    page.browser.switch_to.active_element.send_keys("RE")
    assert page.each(".match") == ["render"]
    assert page["#matched"].text == "37.5% matches"
    assert page.each("#functions td:nth-child(5)") == ["render"]


def test_html_switches_metric_and_inverts(show):
    page = show(server(), ".html")
    Select(page["#metric"]).select_by_value("leaked")
    assert page.html_shares() == dict(all=100, main=100, load_config=67, serve=33, remember=33)
    page["#inverted"].click()
    rows = page.each(".frame", "[e.offsetTop, e.offsetLeft, e.textContent]")
    assert [row[2] for row in sorted(rows)] == "all load_config remember main serve main".split()


def test_html_tables_sort(show):
    page = show(server(), ".html")
    assert page.each("#functions tbody tr:first-child td")[4:] == ["parse", "app.c:40"]
    page["#functions th:nth-child(3) button"].click()
    assert page.each("#functions td:nth-child(5)")[:2] == ["main", "serve"]
    page["#functions th:nth-child(3) button"].click()
    assert page.each("#functions td:nth-child(5)")[0] == "load_config"
    page["#stacks th:nth-child(4) button"].click()
    assert page.each("#stacks td:last-child")[0] == "app.c:50"


def test_html_puts_each_process_under_its_parent(show):
    trace = Trace(argv=["make"])
    for parent, child, name in [(100, 101, "sh"), (100, 102, "ld"), (101, 103, "cc")]:
        trace.switch(parent)
        trace.fork(child)
        trace.exec(name)
    page = show(trace, ".html", ending=None)
    assert page.each("#processes td:first-child") == ["make", "└ sh", "└ cc", "└ ld"]
    assert "incomplete" in page["#warnings"].text


def test_html_shows_a_cpu_profile(show):
    page = show(cpu_profile(hot=300, cold=100), ".html")
    assert page.html_shares() == dict(all=100, main=100, hot=75, cold=25)
    assert page.each("#metric option") == ["CPU samples"]


def test_html_draws_only_what_is_visible_of_100000_stacks(show):
    trace = Trace()
    for number in range(100_000):
        trace.alloc(
            8, ["main", *(f"f{place}_{digit}" for place, digit in enumerate(f"{number:05}"))]
        )
    page = show(trace, ".html")
    assert page["#stacks > button"].text == "Show more of 100,000"
    assert len(page.each("*", "0")) < 3000
    page["#search"].send_keys("f4_7")
    assert page["#matched"].text == "10.0% matches"
    page[".frame[title^=f1_3]"].click()
    page[".frame[title^=f2_3]"].click()
    assert len(page.each(".match")) == 10


def test_html_shows_what_was_live_at_a_click_and_what_grew_in_a_drag(show):
    page = show(story(), ".html")
    page.drag(0.205, 0.205)
    assert page["#metric"].get_attribute("value") == "live"
    assert page.table("functions", 0, 4)[:3] == [
        ["3.00 MiB", "early"],
        ["1.00 MiB", "help"],
        ["210 KiB", "leak"],
    ]
    page.drag(0.745, 0.345)
    assert page.html_shares() == dict(all=100, work=100, leak=100)
    assert page.table("stacks", 0, 2) == [["+400 KiB", "app.c:6"], ["-3.00 MiB", "app.c:2"]]
    page["#chart"].send_keys(Keys.END)
    assert page["#total"].text == "1.98 MiB"
    page[".chip"].click()
    assert page["#metric"].get_attribute("value") == "peak"


def test_html_hides_series_and_zooms_time(show):
    page = show(story(), ".html")
    assert page.each("#chart .bytes")[-1] == "1.00 GiB"
    page["#show-rss"].click()
    assert page.each("#chart .bytes")[-1] == "5.00 MiB"
    page.drag(0.6, 0.9)
    page["#zoom-time"].click()
    assert page.each("#chart .bytes")[-1] == "2.00 MiB"
    assert "7.00 s" in page.each("#chart .time") and "4.00 s" not in page.each("#chart .time")


def test_html_shows_one_process_or_thread(show):
    page = show(story(), ".html")
    assert page.table("growing", 1, 3) == [["1000 KiB", "app.c:6"]]
    page["#process-1"].click()
    assert page.html_shares() == dict(all=100, main=100, help=100)
    assert page.table("growing", 1, 3) == []
    page[".chip"].click()
    page["#threads [title=worker]"].click()
    assert page.html_shares() == dict(all=100, work=100, leak=100)


def test_html_keeps_its_view_in_the_url(show):
    page = show(story(), ".html")

    def seen():
        controls = page.each("#metric, #search", "e.value"), page.each(".chip, #total")
        return controls, page.html_shares(), page.table("functions", 0, 4), page.each(".match")

    first = seen()
    Select(page["#metric"]).select_by_value("leaked")
    page.wait_for("#total", "1.98 MiB")
    page.browser.back()
    page.wait_for("#total", first[0][1][0])
    assert seen() == first

    page.drag(0.1, 0.4)
    page["#process-0"].click()
    page[".frame[title^=work]"].click()
    page["#functions th:nth-child(5) button"].click()
    page["#search"].send_keys("app.c")
    chosen, url = seen(), page.browser.current_url
    assert chosen != first and not page["#reset"].get_attribute("disabled")
    page.browser.refresh()
    assert seen() == chosen
    page.browser.get("about:blank")
    page.browser.back()
    assert seen() == chosen
    page.browser.get(url.split("#")[0] + "#metric=x&range=9-2&at=1e9&process=7&zoom=a.9&stacks=z")
    page.wait_for("#total", first[0][1][0])
    assert seen() == first


def test_html_keeps_lines_and_functions_of_one_name_apart(show):
    trace = Trace()
    trace.alloc(2 * MIB, "main build:10")
    trace.alloc(6 * MIB, "main build:11")
    for file, size in ("a.c", 1152), ("b.c", 1023 * 1024 + 700):
        trace.alloc(size, ["main", trace.location("/bin/app", ("init", file, 3))])
    page = show(trace, ".html")
    assert page.table("lines", 0, 5)[:2] == [["6.00 MiB", "app.c:11"], ["2.00 MiB", "app.c:10"]]
    # The two sizes are a near miss of the next unit, and an exact tie.
    assert page.table("functions", 0, 5)[:3] == [
        ["8.00 MiB", "app.c"],
        ["1.00 MiB", "b.c:3"],
        ["1.12 KiB", "a.c:3"],
    ]


def test_html_search_keeps_the_sort_and_open_stacks_and_finds_modules(show):
    page = show(server(), ".html")
    page["#stacks th:nth-child(4) button"].click()
    page["#stacks summary"].click()
    page["#search"].send_keys("serve")
    assert page.each("#stacks [aria-sort]") == ["Count"]
    assert page.each("details[open] .frames div")[0] == "log_line  app.c:50"
    page.browser.execute_script("navigator.clipboard.writeText = async t => window.copied = t")
    page[".copy"].click()
    copied = page.browser.execute_script("return window.copied")
    assert copied == "log_line  app.c:50\nserve  app.c:31\nmain  app.c:11\n"
    page["#search"].send_keys(Keys.BACKSPACE * 5, "libjson")
    assert page.each(".match") == ["parse"]


def test_html_brings_a_deep_match_into_view(show):
    trace = Trace()
    trace.alloc(8, [f"f{depth}" for depth in range(200)] + ["needle"])
    page = show(trace, ".html")
    page["#search"].send_keys("needle")
    middle = "(box => document.elementFromPoint(box.x + 9, box.y + 9))(e.getBoundingClientRect())"
    assert page.each(".match", f"{middle} === e") == [True]


def test_html_graph_works_by_keyboard(show):
    page = show(server(), ".html")
    page["#inverted"].send_keys(Keys.TAB)
    keys = Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.LEFT, Keys.ENTER, Keys.DOWN
    ActionChains(page.browser).send_keys(*keys).perform()
    assert page.html_shares() == dict(all=100, main=100, serve=100, parse=57, render=43)
    assert page["#details"].text == "parse (3.91 KiB, 50.0%) app.c"


def test_html_and_svg_fit_a_narrow_window(show):
    page = show(server(), ".html")
    page.browser.set_window_size(640, 900)
    # One script finds and measures the chart, which is drawn anew meanwhile.
    is_narrow = "e.getBoundingClientRect().width < 640"
    WebDriverWait(page.browser, 30).until(
        lambda _: page.each("#chart svg", is_narrow)[:1] == [True]
    )
    assert page["#stacks td.code"].size["width"] > 400
    assert page.each("html", "e.scrollWidth <= e.clientWidth") == [True]
    page = show(server(), ".svg")
    assert 560 < page["#frames rect"].size["width"] < 640
    assert page["#frames rect"].size["height"] == 16


def test_html_leads_with_leaks_and_explains_the_rss(show):
    trace = Trace(HEAP | STACKS | LEAK_CHECK | RESIDENCY)
    trace.alloc(MIB, "main cache")
    lost = trace.alloc(64, "main leak")
    trace.fail(1 << 40, "main huge")
    trace.reading({"main cache": (4096, 0), "main leak": (64, 4032)}, live=4160, free=MIB)
    trace.scan([lost])
    page = show(trace, ".html")
    assert page.html_shares() == dict(all=100, main=100, leak=100)
    assert "is free pages" in page["#rss-conclusion"].text
    assert page.table("failures", 0, 3) == [["1.00 TiB", "huge \u2190 main"]]
    Select(page["#metric"]).select_by_value("pinned")
    assert page["#total"].text == "3.94 KiB"


def test_svg_counts_matches_that_are_too_narrow_to_draw(show):
    trace = Trace()
    trace.alloc(30000, "main wide")
    for number in range(10000):
        trace.alloc(1, f"main caller_{number} narrow narrow")
    page = show(trace, ".svg")
    ActionChains(page.browser).send_keys("/narrow").perform()
    assert (page["#matched"].text, page.each(".match")) == ("25.0% matches", [])


def test_svg_zooms_and_searches(show):
    page = show(server(), ".svg")
    whole = page.svg_shares()
    assert (whole["parse"], len(whole)) == (50, 6)
    serve = page.browser.find_element(By.XPATH, "//*[*[1][starts-with(., 'serve (')]]")
    serve.click()
    assert page.svg_shares() == dict(all=100, main=100, serve=100, parse=57, render=43)
    assert page["#details"].text == "serve (6.84 KiB, 87.5%)"
    ActionChains(page.browser).send_keys(Keys.ESCAPE, "/SE").perform()
    assert page.svg_shares() == whole
    assert page.each(".match text") == ["serve", "parse"]
    assert page["#matched"].text == "87.5% matches"


def test_users_text_stays_text(show):
    page = show(hostile(), ".html")
    assert HOSTILE_AS_JSON in page.each(".frame")
    assert page.each("#functions td:last-child")[0] == HOSTILE_AS_JSON + ":1"
    assert (len(page.each("script")), page.each("img")) == (2, [])
    page = show(hostile(), ".svg")
    assert HOSTILE_AS_SHOWN in page.each("#frames text")
    assert (len(page.each("script")), page.each("img")) == (1, [])
