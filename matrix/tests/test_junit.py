"""JUnit files are read whole. Those of pytest, GoogleTest and CTest come from the real programs."""

import random
import subprocess

import pytest
from memtrack_matrix import results
from memtrack_matrix.verdicts import Red

PYTEST = """
import pytest

@pytest.fixture
def cannot_start(): raise OSError("no socket")

def test_prints(record_property): print("hello"); record_property("kernel", "6.12")
def test_skips(): pytest.skip("too old")
@pytest.mark.xfail(reason="known")
def test_known(): assert False
@pytest.mark.parametrize("text", ["a\\tb"])
def test_text(text): pass
def test_bad_setup(cannot_start): pass
class TestGroup:
    def test_bad(self): print("hello"); assert 1 == 2
"""
GOOGLETEST = """
#include <gtest/gtest.h>
TEST(Maps, Good) { RecordProperty("kernel", "6.12"); }
TEST(Maps, Skips) { GTEST_SKIP() << "too old"; }
TEST(Maps, DISABLED_Off) {}
TEST(Links, Bad) { EXPECT_EQ(1, 2); EXPECT_EQ(3, 4); RecordProperty("kernel", "6.12"); }
"""
CTEST = """
add_test(good /bin/true)
add_test(bad /bin/false)
add_test(off /bin/false)
set_tests_properties(off PROPERTIES DISABLED ON)
add_test(by_status /bin/false)
set_tests_properties(by_status PROPERTIES SKIP_RETURN_CODE 1)
add_test(by_output /bin/echo later)
set_tests_properties(by_output PROPERTIES SKIP_REGULAR_EXPRESSION later)
add_test(no_program /no/such)
add_test(no_file /bin/true)
set_tests_properties(no_file PROPERTIES REQUIRED_FILES /no/such)
add_test(no_setup /bin/true)
set_tests_properties(bad PROPERTIES FIXTURES_SETUP server)
set_tests_properties(no_setup PROPERTIES FIXTURES_REQUIRED server)
"""
# In the form that nextest's manual describes, with two tests that were tried again.
NEXTEST = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="3" failures="1" errors="0">
 <testsuite name="probe::load" tests="3" disabled="0" errors="0" failures="1">
  <testcase name="maps::good" classname="probe::load" time="0.1"></testcase>
  <testcase name="maps::flaky" classname="probe::load">
   <flakyFailure type="test failure">once<system-out>running</system-out></flakyFailure>
  </testcase>
  <testcase name="maps::bad" classname="probe::load">
   <failure type="test failure">thread panicked
at load.rs</failure>
   <rerunFailure type="test failure">again</rerunFailure>
   <system-out>running</system-out><system-err/>
  </testcase>
 </testsuite>
</testsuites>
"""


def outcomes(folder, says):
    with pytest.raises(Red, match=says):
        results.judge_own_tests(folder)
    return {case.name: case.outcome for case in results.read_cases(folder)}


def test_pytest(tmp_path):
    (tmp_path / "test_it.py").write_text(PYTEST)
    options = ["--junitxml=report.xml", "-o", "junit_logging=all"]
    subprocess.run(["/usr/bin/python3", "-m", "pytest", *options], cwd=tmp_path)
    assert outcomes(tmp_path, "2 failed, the first being test_it.test_bad_setup") == {
        "test_prints": "pass",
        "test_skips": "skip",
        "test_known": "xfail",
        "test_text[a\\tb]": "pass",
        "test_bad_setup": "fail",
        "test_bad": "fail",
    }


def test_googletest(tmp_path):
    (tmp_path / "it.cc").write_text(GOOGLETEST)
    subprocess.run("g++ it.cc -o it -lgtest -lgtest_main".split(), cwd=tmp_path, check=True)
    subprocess.run(["./it", "--gtest_output=xml:deep/er/"], cwd=tmp_path)
    expected = {"Good": "pass", "Skips": "skip", "DISABLED_Off": "skip", "Bad": "fail"}
    assert outcomes(tmp_path, "1 failed, the first being Links.Bad") == expected
    # It exits 0 when a filter matches nothing.
    misspelt = ["./it", "--gtest_output=xml:deep/er/it.xml", "--gtest_filter=Mpas.*"]
    subprocess.run(misspelt, cwd=tmp_path, check=True)
    assert outcomes(tmp_path, "it.xml lists no test") == {}


def test_ctest(tmp_path):
    (tmp_path / "CTestTestfile.cmake").write_text(CTEST)
    subprocess.run(["ctest", "--output-junit", "all.xml"], cwd=tmp_path)
    assert outcomes(tmp_path, "4 failed") == {
        "good": "pass",
        **dict.fromkeys(["bad", "no_program", "no_file", "no_setup"], "fail"),
        **dict.fromkeys(["off", "by_status", "by_output"], "skip"),
    }


def test_nextest(tmp_path):
    (tmp_path / "junit.xml").write_text(NEXTEST)
    expected = {"maps::good": "pass", "maps::flaky": "pass", "maps::bad": "fail"}
    assert outcomes(tmp_path, "1 failed") == expected
    assert results.read_cases(tmp_path)[2].message == "thread panicked"


@pytest.mark.parametrize(
    "inside",
    [
        "<testsuite><testsuite><testcase><error/></testcase></testsuite></testsuite>",
        "<testcase name='a'><failure type='pass'/></testcase>",
        "<testcase name='a'><skipped/><failure type='skip'/></testcase>",
        "<testcase name='a'><failure/><skipped/></testcase>",
        "<testcase name='a' status='fail'/>",
        "<testcase name='a' status='error'/>",
        "<testcase name='a' status='TIMEOUT'/>",
        "<testcase name='a' result='failed'/>",
        "<testcase name='a' status='notrun' result='failed'/>",
        "<testcase name='a' status='failed'><skipped/></testcase>",
        "<testsuite name='a'><error message='no set-up'/></testsuite>",
        "<testsuite name='a' errors='1'><testcase name='b'/></testsuite>",
    ],
)
def test_a_failure_counts_however_it_is_written(tmp_path, inside):
    (tmp_path / "a.xml").write_text(f"<testsuites><testcase name='good'/>{inside}</testsuites>")
    assert outcomes(tmp_path, "1 failed")["good"] == "pass"


def test_other_xml_is_left_alone_and_skips_are_allowed(tmp_path):
    (tmp_path / "coverage.xml").write_text("<coverage><error/></coverage>")
    (tmp_path / "cut.xml").write_text("<coverage><packa")
    (tmp_path / "notes.xml").write_text("<?xml version='1.0' encoding='sjis'?><試/>", "sjis")
    text = "<testsuite><testcase name='é&#9;x&#10;'><skipped/></testcase></testsuite>"
    (tmp_path / "a.xml").write_text(text, encoding="utf-16")
    results.judge_own_tests(tmp_path)
    assert results.read_cases(tmp_path) == [("a", "é x", "skip", "")]


FAILING = "<testsuite><testcase name='試'><failure/></testcase></testsuite>"
SHIFT_JIS = "<?xml version='1.0' encoding='Shift_JIS'?>"


@pytest.mark.parametrize(
    "name, text, encoding",
    [
        ("UPPER.XML", FAILING, "utf-8"),
        ("a.xml", f"\r\n<?xml version='1.0'?>{FAILING}", "utf-8"),
        ("a.xml", f"<testsuites xmlns='urn:junit'>{FAILING}</testsuites>", "utf-8"),
        ("a.xml", "<j:testcase xmlns:j='urn:junit' name='試'><j:error/></j:testcase>", "utf-8"),
        ("a.xml", f"<report>{FAILING}</report>", "utf-8"),
        ("a.xml", SHIFT_JIS + FAILING, "sjis"),
        ("a.xml", SHIFT_JIS + FAILING, "utf-8-sig"),
        ("a.xml", FAILING, "utf-16-be"),
    ],
)
def test_a_report_is_read_however_it_is_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding)
    assert outcomes(tmp_path, "1 failed") == {"試": "fail"}


@pytest.mark.parametrize("text", [f"Running\n{FAILING}", f"<log/>\n{FAILING}", "Running\n"])
def test_output_in_a_report_fails(tmp_path, text):
    (tmp_path / "a.xml").write_text(text, "utf-8")
    with pytest.raises(Red, match="a.xml is cut short or damaged .*line"):
        results.judge_own_tests(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_that_is_cut_anywhere_fails(tmp_path, encoding):
    whole = "<?xml version='1.0'?>\n<testsuite><testcase name='a'/></testsuite>".encode(encoding)
    for length in range(len(whole)):
        (tmp_path / "report.xml").write_bytes(whole[:length])
        with pytest.raises(Red, match="cut short"):
            results.judge_own_tests(tmp_path)


def test_damage_never_crashes_the_reader(tmp_path):
    chance = random.Random(1)
    for _ in range(3000):
        damaged = bytearray(NEXTEST.encode())
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(damaged))] = chance.choice(b'<>/="&\t\n\0\xffax09 ')
        (tmp_path / "junit.xml").write_bytes(damaged)
        with pytest.raises(Red):
            results.judge_own_tests(tmp_path)
