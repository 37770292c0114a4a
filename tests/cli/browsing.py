"""Fixtures that open an export in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from support import (
    MIB,
    memtrack,
)
from tracefile import HEAP, RSS, STACKS, Trace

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

    def hover(self, share, actions=None):
        """Adds a move to a share of the chart's time."""
        chart = self["#chart"]
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", chart)
        width = chart.size["width"]
        actions = actions or ActionChains(self.browser, duration=0)
        return actions.move_to_element_with_offset(
            chart, round(70 + share * (width - 80) - width / 2), 60
        )

    def drag(self, first, second):
        self.hover(second, self.hover(first).click_and_hold()).release().perform()

    def table(self, name, *columns):
        rows = self.each(f"#{name} tbody tr", "Array.from(e.cells, cell => cell.textContent)")
        return [[row[column] for column in columns] for row in rows]

    def wait_for(self, selector, text):
        WebDriverWait(self.browser, 30).until(lambda _: self.each(selector) == [text])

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
    browser.set_window_size(1300, 1600)
    assert browser.get_log("browser") == []


def story():
    """Ten seconds of two processes, a thread that leaks, and an RSS far above the heap."""
    trace = Trace(HEAP | STACKS | RSS)
    trace.event("rss", 900 * MIB, 0, 0)
    early = trace.alloc(3 * MIB, "main:1 early:2")
    trace.fork(200)
    trace.exec("helper")
    trace.alloc(MIB, "main:3 help:4")
    trace.switch(100, tid=101)
    trace.event("thread_name", text="worker")
    for tick in range(100):
        trace.at(tick / 10)
        trace.alloc(10240, "work:5 leak:6")
        if tick == 50:
            trace.free(early)
    trace.at(10)
    return trace
