"""The HTML report's figures, against the events of the trace, and how it answers to keys."""

import re

import pytest
from browsing import story
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from support import (
    MIB,
    memtrack,
    report,
    server,
)
from tracefile import HEAP, MMAP, RESIDENCY, RSS, STACKS, Trace

pytest_plugins = ["browsing"]


def two_peaks():
    """A helper peaks at 3 MiB and ends, long before its parent peaks at 50 MiB."""
    trace = Trace(HEAP | STACKS | MMAP)
    trace.fork(200)
    trace.exec("helper")
    trace.mmap(0x700000, 2 * MIB, "main map_input")
    trace.alloc(MIB, "main tables")
    trace.free(trace.alloc(2 * MIB, "main scratch"))
    trace.switch(200, tid=201)
    trace.event("thread_name", text="worker")
    trace.free(trace.alloc(MIB, "work job"))
    trace.switch(200)
    trace.exit()
    trace.switch(100)
    trace.mmap(0x700000, 8 * MIB, "main map_output")
    trace.alloc(50 * MIB, "main big")
    return trace


def test_html_shows_a_processs_and_a_threads_own_peak(show):
    page = show(two_peaks(), ".html")
    page["#process-1"].click()
    assert page["#total"].text == "3.00 MiB, the process's own peak"
    assert page.html_shares() == dict(all=100, main=100, scratch=67, tables=33)
    page["#threads [title=worker]"].click()
    assert page["#total"].text == "1.00 MiB, the thread's own peak"
    page["#process-1"].click()
    Select(page["#metric"]).select_by_value("mapped")
    assert page["#total"].text == "2.00 MiB"


def test_html_keeps_a_processs_resident_pages(show):
    trace = Trace(HEAP | STACKS | RESIDENCY)
    trace.alloc(MIB, "main cache")
    trace.fork(200)
    trace.alloc(MIB, "main cache")
    for pid, size in (100, 4096), (200, 8192):
        trace.switch(pid)
        trace.reading({"main cache": (size, 0)}, live=size)
    page = show(trace, ".html")
    page["#process-1"].click()
    assert page.table("stacks", page.each("#stacks th").index("Resident")) == [["8.00 KiB"]]
    Select(page["#metric"]).select_by_value("resident")
    assert page["#total"].text == "8.00 KiB"


def test_html_search_for_a_line_matches_only_that_line(show):
    trace = Trace()
    trace.alloc(96, "main:5 build:1")
    trace.alloc(804, "main:6 build:10")
    trace.alloc(100, ["main:6", trace.location("/bin/app", ("serve", "webapp.c", 1))])
    page = show(trace, ".html")
    page["#search"].send_keys("app.c:1")
    assert (page["#matched"].text, page.each(".match")) == ("9.6% matches", ["build"])
    assert page.table("lines", 0, 5) == [["96 B", "app.c:1"]]
    assert page.table("stacks", 0) == [["96 B"]]


def test_html_gives_each_estimate_its_error(show):
    # 400 samples of 16 bytes, one in 64 KiB: 25 MiB, and an error of a twentieth of that.
    trace = Trace(sample_bytes=65536)
    for tick in range(400):
        trace.at(tick / 10)
        trace.switch(100, tid=101)
        trace.alloc(16, "main leak", interval=65536)
    page = show(trace, ".html")
    whole = "25.0 MiB ± 1.25 MiB"
    assert page["#total"].text == whole and whole in page["#peak"].text
    assert whole in page["#legend"].text
    assert whole in page[".frame[title^=leak]"].get_attribute("title")
    columns = dict(functions=0, lines=2, stacks=0, processes=2, threads=3, sizes=2, growing=1)
    for table, column in columns.items():
        assert page.table(table, column)[0] == [whole], table
    assert "±" in page.table("growing", 0)[0][0] and "±" in page.table("sizes", 1)[0][0]
    # A quarter of the samples have half the error.
    for first, second in (0.25, 0.25), (0.5, 0.75):
        page.drag(first, second)
        size, error = re.fullmatch(r"\+?(\S+) MiB ± (\S+) KiB", page["#total"].text).groups()
        assert (float(size), float(error)) == pytest.approx((6.25, 640), rel=0.05)


def test_html_graph_of_growth_agrees_with_its_table(show):
    trace = Trace()
    entries = [trace.alloc(94_000, "main warm cache_put copy") for _ in range(10)]
    for tick, entry in enumerate(entries):
        trace.at(5 + tick / 10)
        trace.free(entry)
        trace.alloc(94_000, "main serve cache_put copy")
        trace.alloc(6000, "main serve leak copy")
    trace.at(10)
    page = show(trace, ".html")
    page.drag(0.2, 0.9)
    assert page.html_shares() == dict(all=100, main=100, serve=100, leak=100, copy=100)
    rows = {name: rest for name, *rest in page.table("functions", 4, 2, 3)}
    assert (rows["leak"], rows["cache_put"]) == (["+58.6 KiB", "100.0%"], ["0 B", "0.0%"])


def test_html_claims_no_single_address_for_unnamed_code(show):
    trace = Trace()
    for number in range(2):
        trace.alloc(8, ["main", trace.location("/lib/libz.so", (None, None, number))])
    page = show(trace, ".html")
    assert page.table("functions", 4, 5)[0] == ["[libz.so]", "libz.so"]
    assert page[".frame[title^='[libz']"].get_attribute("title").endswith(") libz.so")
    assert page.table("stacks", -1) == [["app.c:1"]] * 2
    page["#stacks summary"].click()
    assert "libz.so+0x" in page["#stacks .frames"].text


def test_html_calls_an_rss_without_a_reading_unknown(show):
    trace = Trace(HEAP | STACKS | RSS)
    trace.alloc(MIB)
    trace.at(5)
    trace.event("rss", 9 * MIB, 0, 0)
    trace.at(10)
    page = show(trace, ".html")
    for share, text in (0.2, "RSS unknown"), (0.8, "RSS 9.00 MiB"):
        page.hover(share).perform()
        assert text in page["#legend"].text


def test_html_moments_agree_with_the_command_line(show, tmp_path):
    trace = story()
    trace.switch(200)
    trace.exit()
    trace.switch(100)
    trace.at(10.2)
    trace.exit()
    page = show(trace, ".html")
    for key in Keys.END, Keys.LEFT:
        page["#chart"].send_keys(key)
        flags = page["#time-flags"].text.split()
        live = report(tmp_path / "0.trace", *flags)["live_bytes"]
        assert page["#total"].text == f"{live / MIB:.2f} MiB"
    page["#chart"].send_keys(Keys.END)
    assert (page[".chip"].text, page["#total"].text) == ("at 10.2 s ×", "1.98 MiB")


def many_stacks(count):
    trace = Trace()
    for number in range(count):
        trace.alloc(8 + number, ["main", *(f"f{depth}" for depth in range(40)), f"leaf{number}"])
    return trace


@pytest.mark.parametrize("section", ["over-time", "flame", "lines", "stacks"])
def test_html_does_not_scroll_while_searching(show, section):
    page = show(many_stacks(50), ".html")
    page.browser.set_window_size(1300, 800)
    page.each(f"#{section}", "e.scrollIntoView()")
    page["#search"].click()
    places = []
    for key in "leaf7x" + Keys.BACKSPACE:
        places += page.each(f"#{section}", "[scrollY, e.getBoundingClientRect().top]")
        ActionChains(page.browser).send_keys(key).perform()
    assert page.table("stacks", 0) == [["15 B"]] and places == places[:1] * len(places)


def test_html_shift_and_arrows_extend_a_range_either_way(show):
    page = show(story(), ".html")

    def after(*keys):
        page["#chart"].send_keys(Keys.SHIFT, *keys)
        return [float(word[:-1]) for word in page["#time-flags"].text.split()[1::2]]

    page.drag(0.5, 0.5)
    (moment,) = after()
    once, twice = after(Keys.LEFT), after(Keys.LEFT)
    assert twice[0] < once[0] < once[1] == twice[1] == moment
    assert after(Keys.RIGHT) == once
    page.drag(0.3, 0.6)
    start, end = after()
    wider = after(Keys.LEFT)
    assert wider[0] < start and wider[1] == end


def test_html_keeps_open_stacks_in_the_url(show):
    page = show(server(), ".html")
    page["#stacks summary"].click()
    page.browser.refresh()
    assert page.each("details[open] .frames div")[0] == "parse  app.c:40"
    page["#stacks summary"].click()
    assert page.each("details[open]") == [] and "open=" not in page.browser.current_url


def test_html_show_more_keeps_the_focus(show):
    page = show(many_stacks(100), ".html")
    page["#stacks > button"].send_keys(Keys.ENTER)
    assert page.browser.switch_to.active_element == page["#stacks > button"]
    page["#stacks > button"].send_keys(Keys.ENTER)
    assert page.browser.switch_to.active_element == page["#stacks tr:nth-child(61)"]


def test_html_rows_show_where_they_differ(show):
    trace = Trace()
    stacks = "main:1 load:5 copy", "main:1 load:6 copy", "main:2 load:6 copy", "main:3 save copy"
    for size, stack in zip((40, 30, 20, 10), stacks):
        trace.alloc(size, stack)
    assert show(trace, ".html").each("#stacks summary") == [
        "copy ← load app.c:5",
        "copy ← load app.c:6 ← main app.c:1",
        "copy ← load app.c:6 ← main app.c:2",
        "copy ← save",
    ]


def test_html_tiles_lead_to_their_stacks(show):
    page = show(server(), ".html")
    page.browser.set_window_size(1300, 600)
    for metric in "leaked", "count", "temporary", "mapped", "peak":
        link = page[f"#summary a[href='#metric={metric}']"]
        value = link.find_element(By.XPATH, "../../dd").text
        link.click()
        assert (page["#metric"].get_attribute("value"), page["#total"].text) == (metric, value)
        assert page.each("#flame", "e.getBoundingClientRect().top < innerHeight") == [True]


def test_html_opens_as_the_report_does_and_names_the_users_line(show, tmp_path):
    trace = Trace()
    library = [trace.location("/usr/lib/libdb.so", (f"db_{n}", None, 0)) for n in range(4)]
    for tick in range(100):
        trace.at(tick / 10)
        for step in library[:2]:
            trace.alloc(10240, ["main:3", "query:13", step, *library[2:]])
    page = show(trace, ".html")
    first = memtrack("report", tmp_path / "0.trace").stdout.splitlines()[0]
    assert "app.c:13" in first and page.each("#opening p")[0] == first
    assert page.table("growing", 1, 3) == [["1.95 MiB", "app.c:13"]]
    assert page.table("stacks", -1) == [["app.c:13"]] * 2
    assert all(caption.endswith("← query") for caption in page.each("#stacks summary"))
