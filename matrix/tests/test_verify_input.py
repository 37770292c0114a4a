"""What matrix/verify reads and decides on the host: configurations, objects and baselines."""

import json
import random
import shutil
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from memtrack_matrix import (
    bpf_objects,
    btf,
    compile_flags,
    compilers,
    elf,
    subjects,
    verify,
    verify_advice,
    verify_baseline,
    verify_cell,
    verify_junit,
    verify_log,
    verify_plan,
    verify_verdicts,
)
from memtrack_matrix.host import ARCH, REPO, Failure
from memtrack_matrix.verdicts import Red
from memtrack_matrix.verify_config import Config, Settings
from memtrack_matrix.verify_job import Job
from memtrack_matrix.verify_rows import Row

SOURCES = Path(__file__).with_name("verify")


@pytest.fixture(scope="module")
def siblings(tmp_path_factory):
    path = tmp_path_factory.mktemp("object") / "a.o"
    compilers.find_clang("19").compile(SOURCES / "siblings.bpf.c", "v2", ARCH, ["-g0"], path)
    return path


@pytest.fixture
def configure(tmp_path, siblings):
    shutil.copy(siblings, tmp_path)

    def write(text):
        (tmp_path / "verify.toml").write_text(text)
        return tmp_path / "verify.toml"

    return write


@pytest.mark.parametrize(
    "text, says",
    [
        ("[[object]\n", "is not valid TOML"),
        ("", "names no file"),
        ('[[objects]]\nfile = "a.o"', "did you mean object?"),
        ('[[object]]\nfile = "b.o"', "no file matches b.o"),
        ('[[object]]\nfile = "a.o"\nflags = "-DA -DB"', "flags: write a list"),
        ('[[object]]\nfile = "a.o"\nset = { limit = 1.5 }', "write NAME=NUMBER"),
        ('[[object]]\nfile = "a.o"\nset = { limit = 1 }', "no global variable limit"),
        ('[[program]]\nfile = "a.o"', "name is missing"),
        ('[[program]]\nname = "caller"\nsince = 5.10', 'in quotes, such as "5.10"'),
        ('[[program]]\nname = "caller"\nwanted = "no"', "write one of true, false"),
        ('[[program]]\nfile = "a.o"\nname = "calller"', "no program calller"),
        ('[[one_of]]\nfile = "a.o"\nprograms = ["caller", ["x"]]', "no program x"),
        ('[[map]]\nfile = "a.o"\nname = "tales"', "no map tales"),
        ('[[program]]\nfile = "a.o"\nname = "*"\ncells = "6.12-x86-64"', "no cell matches"),
        ('[[object]]\nfile = "a.o"\nflags = ["-DA=1 -DB=2"]', "is several words"),
        ('folder = "a.o"', "is not a folder"),
        ('compile_commands = "verify.toml"', "is not a compilation database"),
    ],
)
def test_a_bad_configuration_gets_one_line(matrix, configure, text, says):
    done = matrix("verify", "--config", configure(text), status=2)
    (line,) = done.stderr.splitlines()
    assert says in line and not done.stdout


def test_a_configuration_may_come_from_windows(configure, tmp_path):
    path = configure("")
    path.write_bytes(b'\xef\xbb\xbf[[object]]\r\nfile = "./*.o"\r\nset.a.b = [1, true]\r\n')
    assert Config(path).settings_of(tmp_path / "a.o").values == {"a.b[0]": "1", "a.b[1]": "1"}


def test_memtracks_own_configuration_names_its_sources():
    config = Config(REPO / "matrix/own-programs.toml")
    assert {path.resolve() for path in config.files()} == set(REPO.glob("memtrack/**/*.bpf.c"))


def test_flags_of_a_compile_command(tmp_path):
    command = "ccache clang -O2 -target bpf -I ../include -Ihere -D A=1 -MD -MF a.d -c a.c -o a.o"
    flags = compile_flags.flags_of_command(command.split(), tmp_path / "a.c", tmp_path)
    assert flags == ["-O2", "-I", f"{tmp_path}/../include", "-I", f"{tmp_path}/here", "-D", "A=1"]


def test_a_source_is_checked_with_each_of_its_commands(configure, tmp_path):
    (tmp_path / "a.c").touch()
    (tmp_path / "more").write_text("-target bpf '--include-directory=in c' -DTEXT='\"a -b\"'")
    ways = "-DHOST", "--target=bpf-unknown-none -DBIG", "@more", "@more -o elsewhere.o"
    database = [{"directory": ".", "file": "a.c", "command": f"cc {way} -c a.c"} for way in ways]
    (tmp_path / "cc.json").write_text(json.dumps(database))
    config = Config(configure('compile_commands = "cc.json"\n[[object]]\nfile = "a.c"'))
    inputs = verify.choose_inputs(Namespace(set=[], cflag=[], files=[]), config)
    assert {each.name: each.settings.flags for each in inputs} == {
        "a.c": ["-DBIG"],
        "a.c (command 2)": ["-I", f"{tmp_path}/in c", '-DTEXT="a -b"'],
    }


def test_response_files_that_never_end_are_refused(tmp_path):
    (tmp_path / "again").write_text("@again")
    with pytest.raises(Failure, match="include each other"):
        compile_flags.anchored(["@again"], tmp_path)


def test_a_symbolic_link_finds_its_own_headers_and_the_error_is_shown(tmp_path):
    (tmp_path / "real.c").write_text('#warning first\n#include "near.h"\n')
    (tmp_path / "errors").mkdir()
    (tmp_path / "errors/near.h").write_text("#error the true one\n")
    (tmp_path / "errors/a.c").symlink_to("../real.c")
    with pytest.raises(Failure, match="error: the true one"):
        compilers.find_clang("19").compile(tmp_path / "errors/a.c", "v2", ARCH, [], tmp_path / "o")


def test_a_big_endian_object_is_named_as_one(tmp_path):
    (tmp_path / "a.o").write_bytes(b"\x7fELF\x02\x02".ljust(19, b"\0") + b"\xf7")
    with pytest.raises(Failure, match="big-endian"):
        bpf_objects.read(tmp_path / "a.o", "a.o")


@pytest.mark.parametrize("cost", ["1e999", "NaN", "-1", "9" * 400])
def test_a_baseline_with_an_impossible_cost_is_refused(tmp_path, cost):
    row = json.dumps([asdict(row_of("p", "ok", instructions="COST", states=1))])
    (tmp_path / "base.json").write_text(row.replace('"COST"', cost))
    with pytest.raises(Failure, match="not a baseline"):
        verify_baseline.read(tmp_path / "base.json", [])


def row_of(program, verdict, **more):
    return Row("a.o", program, "cell", None, None, verdict, **more)


@pytest.mark.parametrize(
    "rule, release, verdict",
    [
        ('since = "5.10"', "5.9.16-1", "not-wanted"),
        ('since = "5.10"', "5.10.0-33-cloud", "rejected"),
        ('before = "6.1"', "6.1.0-9", "not-wanted"),
        ('before = "6.1"', "5.19.1", "rejected"),
        ('cells = ["*-aarch64"]', "6.1.0", "not-wanted"),
        ("wanted = false", "6.1.0", "not-wanted"),
        ('wanted = "if-hook-exists"', "6.1.0", "rejected"),
    ],
)
def test_where_a_program_is_wanted(configure, tmp_path, rule, release, verdict):
    settings = Config(configure(f'[[program]]\nname = "a*"\n{rule}')).settings_of(tmp_path / "a.o")
    rows = [row_of(name, "rejected", kernel=release, cause="verifier") for name in ("ab", "b")]
    verify_verdicts.apply_wishes(rows, settings)
    assert [row.verdict for row in rows] == [verdict, "rejected"]


@pytest.mark.parametrize(
    "before, after",
    [
        ("ok ok no-hook", "ok ok not-wanted"),
        ("ok rejected ok", "ok not-wanted ok"),
        ("ok rejected no-hook", "ok rejected no-hook"),
    ],
)
def test_one_alternative_must_load_whole(before, after):
    rows = [row_of(*pair) for pair in zip(("entry", "exit", "single"), before.split())]
    verify_verdicts.apply_one_of(rows, [["entry", "exit"], ["single"]])
    assert [row.verdict for row in rows] == after.split()


@pytest.mark.parametrize(
    "before, now, cause, fails",
    [
        ("rejected", "rejected", "verifier", False),
        ("rejected", "no-hook", "hook", False),
        ("rejected", "ok", "", False),
        ("no-hook", "rejected", "verifier", True),
        ("ok", "no-hook", "hook", True),
        ("not-wanted", "not-loaded", "hook", True),
        ("not-loaded", "not-loaded", "vm", True),
    ],
)
def test_a_baseline_fails_only_what_got_worse(tmp_path, before, now, cause, fails):
    # With only the keys that the first release wrote.
    earlier = {"object": "./a.o", "program": "p", "cell": "cell", "clang": None, "mcpu": None}
    earlier |= {"verdict": before, "instructions": 5, "states": 1}
    (tmp_path / "base.json").write_text(json.dumps([earlier]))
    this_run = [verify_baseline.Key("a.o", "cell", None, None)]
    baseline = verify_baseline.read(tmp_path / "base.json", this_run)
    row, new = row_of("p", now, cause=cause, instructions=9), row_of("q", "rejected")
    for each in (row, new):
        verify_baseline.compare(each, baseline, 0)
    assert row.fails_the_run() == fails and new.fails_the_run()


def test_a_baseline_tells_of_new_reasons_and_of_programs_that_are_gone():
    earlier = verify_baseline.Earlier("rejected", None, "R1 is bad")
    baseline = {verify_baseline.Key("a.o", "cell", None, None, name): earlier for name in "pqr"}
    rows = [row_of("p", "rejected", message="R2 is bad"), row_of("q", "rejected", message="loop")]
    for row in rows:
        verify_baseline.compare(row, baseline, 0)
    assert [row.message for row in rows] == [
        "R2 is bad",
        "loop; the baseline has another reason: R1 is bad",
    ]
    assert verify_baseline.vanished(rows, baseline) == ["r of a.o"]


def test_a_glob_of_another_table_adds_no_file(configure, tmp_path):
    (tmp_path / "b.o").touch()
    path = configure('[[object]]\nfile = "a.o"\n[[program]]\nfile = "*.o"\nname = "caller"')
    assert Config(path).files() == [tmp_path / "a.o"]


@pytest.mark.parametrize("finishes", [False, True])
def test_a_failed_guest_is_told_of_once(siblings, tmp_path, finishes):
    origin = subjects.Input("a.o", siblings, "a.o", Settings())
    build = subjects.build(subjects.Subject(origin, None, None), ARCH)

    def run(payload, deadline, show):
        show("release 6.1\n")
        for number in range((payload / "job").read_text().count("\ncheck ") if finishes else 1):
            show(f'result {number} 0 0 {{"errno":0,"stage":"attach"}}\n')
        raise Red("timeout", "it hung")

    cell = SimpleNamespace(name="cell", arch=ARCH)
    kernel = SimpleNamespace(cell=cell, release=str, module_symbols=dict, run=run)
    rows = verify_cell.verify_on(kernel, [build], {ARCH: siblings}, tmp_path / "cell", 1)
    assert [row.program for row in rows if "it hung" in row.message] == [
        "" if finishes else "bad_tail"
    ]
    assert len(rows) == len(build.found.programs) + finishes


def test_a_kernel_without_kfuncs_is_not_blamed_on_mcpu(siblings):
    origin = subjects.Input("a.o", siblings, "a.o", Settings())
    task = verify_plan.plan([subjects.build(subjects.Subject(origin, None, None), ARCH)])[0]
    row = row_of("p", "rejected")
    verify_verdicts.explain_rejection(row, task, {"log": "BPF_CALL uses reserved fields\n"}, {})
    assert "cannot call kernel functions" in row.message and "mcpu" not in row.message


def test_a_file_that_now_compiles_has_not_got_worse():
    key = verify_baseline.Key("a.o", "cell", None, None)
    row = row_of("p", "rejected")
    verify_baseline.compare(row, {key: verify_baseline.Earlier("not-loaded", None)}, 0)
    assert not row.fails_the_run()


@pytest.mark.parametrize(
    "log, depth", [("stack depth 96+24+0\n", 120), ("stack depth max 96\n", 96), ("", None)]
)
def test_stack_depth(log, depth):
    assert verify_log.stack_depth(log) == depth


@pytest.mark.parametrize("taint, blamed", [(0, "bad_tail"), (512, "good_tail")])
def test_a_guest_that_goes_wrong_keeps_its_results_and_names_the_program(siblings, taint, blamed):
    origin = subjects.Input("a.o", siblings, "a.o", Settings())
    build = subjects.build(subjects.Subject(origin, None, None), ARCH)
    job = Job("cell", verify_plan.plan([build]))
    for line in ("release 6.1\n", f"taint 0 {taint}\n", 'result 0 0 0 {"errno":0}\n', "result 1"):
        job.read_line(line)
    assert list(job.results) == [0] and job.whereabouts().endswith(f"at {blamed} of a.o")


def test_the_reason_ends_where_a_new_kernels_advice_begins():
    log = "1: (71) r0 = *(u8 *)(r1 +0)\nR1 is bad\n\nVerification failed: Memory\nReason:\n  R1\n"
    assert verify_log.complaint(log) == "R1 is bad"


def test_the_first_kernel_to_take_it_has_the_same_architecture():
    cells = {"5.10-x": "rejected", "6.1-a": "rejected", "6.12-x": "ok", "7.0-x": "ok"}
    rows = [Row("a.o", "p", cell, None, None, cells[cell], kernel=cell) for cell in cells]
    verify_advice.advise(rows, [], {cell: cell[-1] for cell in cells})
    assert [row.first_ok for row in rows] == ["6.12-x", None, None, None]


def test_names_stay_text_in_junit():
    xml = verify_junit.junit([row_of('<a>"', "rejected", message="&\x01", log="]]>\x00")])
    case = ElementTree.fromstring(xml).find("testsuite/testcase")
    assert case.get("name") == '<a>"' and case.find("failure").get("message") == "&\ufffd"


def test_a_damaged_object_is_read_or_refused(siblings, tmp_path):
    chance, refused = random.Random(1), 0
    for _ in range(1000):
        image = bytearray(siblings.read_bytes())
        for _ in range(4):
            image[chance.randrange(len(image))] = chance.choice([0, 1, 9, 255])
        (tmp_path / "damaged.o").write_bytes(image)
        try:
            found = bpf_objects.read(tmp_path / "damaged.o", "damaged.o")
        except Failure:
            refused += 1
            continue
        for program in found.programs:
            assert len(found.image_for(program)) == len(image)
    assert 0 < refused < 1000


def test_damaged_types_are_read_or_refused(tmp_path):
    compilers.find_clang("19").compile(SOURCES / "externs.bpf.c", "v2", ARCH, [], tmp_path / "o")
    whole = elf.Elf((tmp_path / "o").read_bytes())
    (types,) = (whole.contents(each) for each in whole.sections if each.name == ".BTF")
    chance, refused = random.Random(1), 0
    for _ in range(1000):
        damaged = bytearray(types)
        damaged[chance.randrange(600)] = chance.choice([0, 2, 15, 255])
        try:
            found = btf.Btf(bytes(damaged))
        except elf.DAMAGE:
            refused += 1
            continue
        assert len(found.with_only([])) <= len(types)
    assert 0 < refused < 1000


def test_a_mangled_configuration_is_read_or_refused(configure, tmp_path):
    keys = "file flags mcpu vmlinux link set try name attach target since cells programs key_size"
    values = ["1", '"a.o"', '""', "[]", "[[]]", '[["a"]]', "{}", "{a={}}", "[{a=1}]", "2001-01-01"]
    for table in ("", "[object]", "[[object]]", '[[program]]\nname="a"', "[[one_of]]", "[[map]]"):
        for line in (f"{key} = {value}" for key in keys.split() for value in values):
            try:
                Config(configure(f"{table}\n{line}")).settings_of(tmp_path / "a.o")
            except Failure as error:
                assert "verify.toml" in str(error)
