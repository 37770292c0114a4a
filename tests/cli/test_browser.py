"""Drives the HTML report and the SVG flame graph in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from support import HOSTILE_AS_JSON, HOSTILE_AS_SHOWN, cpu_profile, hostile, memtrack, server
from tracefile import Trace

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1300,1600"
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


class Page:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression="e.textContent"):
        script = f"return Array.from(document.querySelectorAll(arguments[0]), e => {expression})"
        return self.browser.execute_script(script, selector)

    def html_shares(self):
        """Each drawn frame's share of the graph's width, in percent."""
        width = "Math.round(100 * e.offsetWidth / e.parentNode.clientWidth)"
        return dict(self.each(".frame", f"[e.textContent, {width}]"))

    def svg_shares(self):
        name = "e.parentNode.firstChild.textContent.split(' (')[0]"
        boxes = self.each("#frames rect", f"[{name}, e.getBoundingClientRect().width]")
        return {name: round(100 * width / boxes[0][1]) for name, width in boxes if width}


@pytest.fixture
def show(browser, save):
    def open_export(trace, extension, **options):
        path = save(trace, **options)
        output = path.with_suffix(extension)
        memtrack("export", path, "-o", output)
        browser.get(output.as_uri())
        return Page(browser)

    yield open_export
    assert browser.get_log("browser") == []


def test_html_shows_the_summary_and_the_peak_offline(show):
    page = show(server(), ".html")
    assert page["h1"].text == "/bin/app --port 80"
    assert page.each("#summary .value")[:4] == ["7.81 KiB", "1.46 KiB", "8", "4"]
    assert page["#peak"].text == "peak 7.81 KiB at 12.0 µs"
    assert page.each(".series", "e.classList[1]") == ["mapped", "rss", "heap"]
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
