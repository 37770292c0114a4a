"""Each kind of verdict and setting of matrix/verify, on two real kernels. The tests share one run
without a configuration, and one with the lines that the first suggests."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from memtrack_matrix import verify_kernels
from memtrack_matrix.host import ARCH, REPO

OLD, NEW = f"5.10-{ARCH}", f"6.12-{ARCH}"
# It is not a file of its own because the linter has no such vmlinux.h.
OLD_FIELD = """#include <vmlinux.h>
#include <bpf/bpf_core_read.h>
char LICENSE[] SEC("license") = "GPL";
SEC("raw_tp/sys_enter") int old_field(struct bpf_raw_tracepoint_args *context)
{
    return !BPF_CORE_READ((struct filename *)context->args[0], uptr);
}
"""


class Run:
    def __init__(self, folder, *words):
        outputs = "--json rows.json --junit rows.xml --markdown rows.md".split()
        command = [REPO / "matrix/verify", *words, *outputs]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        self.status, self.text = done.returncode, done.stdout
        self.rows = json.loads((folder / "rows.json").read_text())
        self.junit = ElementTree.parse(folder / "rows.xml").getroot()
        self.markdown = (folder / "rows.md").read_text()

    def of(self, name, values=""):
        """The rows of a program, or of a file that has none, from the old kernel to the new."""
        rows = (row for row in self.rows if (row["program"] or row["object"]) == name)
        return [row for row in rows if row["values"] == values]

    def verdicts(self, name, values=""):
        return " ".join(row["verdict"] for row in self.of(name, values))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify") / "a project"
    shutil.copytree(Path(__file__).with_name("verify"), folder)
    (folder / "old_field.bpf.c").write_text(OLD_FIELD)
    (folder / "broken.bpf.c").write_text("int f(void) { return NEEDS_A_FLAG; }\n")
    (folder / "damaged.o").write_bytes(b"\x7fELF")
    return folder


@pytest.fixture(scope="module")
def bare(project):
    files = sorted(path.name for path in project.glob("*.[co]"))
    return Run(project, *files, "--clang=19", f"--cell={OLD},{NEW}")


@pytest.mark.parametrize(
    "program, verdicts, says",
    [
        ("sized", "ok ok", ""),
        ("nested", "ok ok", ""),
        ("uses_nothing", "ok ok", ""),
        ("new_map", "not-loaded ok", "no maps of the type bloom_filter"),
        ("new_kfunc", "not-loaded ok", "needs 'bpf_rcu_read_"),
        ("unknown_option", "not-loaded not-loaded", "needs 'CONFIG_NO_SUCH_OPTION'"),
        ("caller", "ok ok", ""),
        ("good_tail", "ok ok", ""),
        ("bad_tail", "rejected rejected", "invalid access to packet"),
        ("good_member", "ok ok", ""),
        ("bad_member", "rejected rejected", "invalid mem access"),
        ("replacement", "ok ok", ""),
        ("bad_replacement", "rejected rejected", "invalid access to packet"),
        ("orphan", "not-loaded not-loaded", "has a function nowhere"),
        ("kprobe", "ok ok", ""),
        ("kprobe_gone", "no-hook no-hook", "no function 'no_such_function'"),
        ("kprobe_forbidden", "no-hook no-hook", "cannot attach a kprobe program to 'notify_die'"),
        ("kprobe_in_module", "ok ok", ""),
        ("fentry_in_module", "not-loaded ok", "module veth, for which this kernel has no BTF"),
        ("kprobes", "no-hook ok", "cannot attach a kprobe.multi program"),
        ("kprobes_gone", "no-hook no-hook", "'no_such_*'"),
        ("system_call", "ok ok", ""),
        ("system_call_gone", "no-hook no-hook", "'no_such_call'"),
        ("tracepoint", "ok ok", ""),
        ("tracepoint_gone", "no-hook no-hook", "no tracepoint 'sched/no_such_event'"),
        ("tracepoint_in_module", "ok ok", ""),
        ("past_the_fields", "no-hook no-hook", "reads past the fields"),
        ("raw_tracepoint_gone", "no-hook no-hook", "no tracepoint 'no_such_event'"),
        # Debian 11 builds BPF's security module, and leaves it out of CONFIG_LSM.
        ("security", "no-hook ok", "not among this kernel's active security modules"),
        ("tcx", "no-hook ok", "cannot attach a tcx program"),
        ("tc_or_tcx", "ok ok", ""),
        ("netkit", "no-hook ok", "cannot attach a netkit program"),
        ("socket_verdict", "no-hook ok", "cannot attach a sk_skb program"),
        ("stream_verdict", "ok ok", ""),
        ("kprobe_with_colon", "no-hook no-hook", "only up to the colon"),
        ("return_with_offset", "no-hook no-hook", "takes no offset"),
        ("inside_an_instruction", "no-hook no-hook", "no instruction that can be probed"),
        ("no_category", "no-hook no-hook", "is not CATEGORY/NAME"),
        ("migration", "no-hook ok", "cannot attach a sk_reuseport program"),
        ("typed_ring", "not-loaded not-loaded", "'events' only with value_size = 0"),
        ("only_called", "ok ok", ""),
        ("calls_another_type", "not-loaded not-loaded", "only_called, whose type is kprobe"),
        ("innocent", "ok ok", ""),
        ("lacks_a_variable", "not-loaded not-loaded", "'variable_elsewhere'"),
        ("lacks_a_function", "not-loaded not-loaded", "'function_elsewhere'"),
        ("mistyped_option", "not-loaded not-loaded", "'CONFIG_VETH'"),
        ("mistyped_symbol", "not-loaded not-loaded", "'runqueues'"),
        ("misplaced_data", "not-loaded not-loaded", "'our_own_data'"),
        ("inner_unsized", "ok ok", ""),
        ("inner_undefined", "rejected rejected", "value_size=8"),
        ("anonymous_member", "rejected rejected", "invalid access to packet"),
        ("never_runs", "ok ok", ""),
        ("helper_in_dead_code", "rejected rejected", "invalid access to packet"),
        ("helper_in_live_code", "rejected ok", "does not offer bpf_xdp_get_buff_len"),
        ("endless", "rejected rejected", "infinite loop detected"),
        ("missing_field", "rejected rejected", "task_struct.no_such_field"),
        ("deep_stack", "rejected rejected", "combined stack size of 2 calls"),
        ("no_target", "not-loaded not-loaded", "names no hook"),
        ("untyped", "not-loaded not-loaded", "by the section our_own_name"),
        ("linked", "not-loaded not-loaded", "'doubled'"),
        ("broken.bpf.c", "not-loaded not-loaded", "undeclared identifier 'NEEDS_A_FLAG'"),
        ("damaged.o", "not-loaded not-loaded", "not a BPF object"),
        ("old_field.bpf.c", "not-loaded not-loaded", "own vmlinux.h, but not against the newest"),
    ],
)
def test_without_a_configuration(bare, program, verdicts, says):
    assert bare.verdicts(program) == verdicts, bare.of(program)
    for row in bare.of(program):
        assert row["message"] == "" if row["verdict"] == "ok" else says in row["message"]


def test_a_reason_has_nothing_else_in_it(bare):
    for row in bare.of("helper_in_dead_code"):
        assert "get_buff_len" not in row["message"]
        assert row["source"].endswith("return FIRST_BYTE(packet);")
    for row in bare.of("endless"):
        assert row["message"].startswith("infinite loop") and ";" not in row["message"]
    # The verifier finds this after its last instruction, which is not to blame.
    assert [row["source"] for row in bare.of("deep_stack")] == ["", ""]


def test_a_hook_that_exists_is_not_offered_as_optional(bare):
    for row in bare.of("past_the_fields") + bare.of("no_category"):
        assert row["cause"] == "attach" and "if-hook-exists" not in "".join(row["advice"])


def test_advice_fits_the_program(bare):
    assert "mode = { MEMBER = NUMBER }" in bare.of("anonymous_member")[0]["advice"][0]
    assert "# target =" in "".join(bare.of("no_target")[0]["advice"])


def test_it_says_what_it_assumed(bare):
    assert "stacks.value_size=992" in bare.of("sized")[0]["assumed"]["sizes"]
    assert bare.of("inner_unsized")[0]["assumed"] == {
        "sizes": ["of_unsized.inner.max_entries=1024"]
    }
    assert bare.of("kprobe")[0]["assumed"] == {}
    assert bare.of("uses_nothing")[0]["assumed"] == {"arguments": ["uses_nothing"]}
    assert bare.of("writable")[0]["assumed"] == {"arguments": ["writable"]}
    assert bare.of("only_called")[0]["assumed"] == {"tail": ["only_called"]}
    assert bare.of("good_member")[0]["assumed"] == {"attach": ["good_member"]}
    assert [row["assumed"] for row in bare.of("tc_or_tcx")] == [{"attach": ["tc_or_tcx"]}, {}]
    assert bare.of("switched")[0]["assumed"] == {"constants": ["reads_packet"]}
    assert bare.of("kprobe_in_module")[0]["assumed"] == {"modules": ["veth"]}
    assert bare.of("replacement")[0]["assumed"] == {"target": ["replacement on caller"]}
    assert "not verified: mode, reads_packet" in bare.text


def test_the_report_of_many_programs(bare):
    assert bare.status == 1
    assert bare.text.count("this kernel has no function 'no_such_function'") == 1
    assert f"the first to take it is {NEW}" in bare.text
    assert [row["first_ok"] for row in bare.of("new_map") + bare.of("pages")] == [NEW] + [None] * 3
    assert "| alternatives.bpf.c | **1 ok, 1 not-loaded** |" in bare.markdown
    assert all(320 <= row["stack"] < 400 for row in bare.of("shallow_stack"))
    assert [row["stack"] for row in bare.of("kprobe")] == [0, 0]
    assert int(bare.junit.get("tests")) == len(bare.rows)
    failures = bare.junit.findall("testsuite/testcase/failure")
    assert len(failures) == sum(row["verdict"] != "ok" for row in bare.rows)


KNOWN_TO_THE_PROJECT = f"""
cells = ["{OLD}", "{NEW}"]
clang = 19
compile_commands = "compile_commands.json"

[[object]]
file = "chosen.bpf.c"
set.mode.is_safe = true
try = [{{ reads_packet = false }}, {{ reads_packet = true }}]

[[object]]
file = "flagged.bpf.c"
flags = ["-DSECTION=\\"xdp\\""]

[[program]]
name = ["no_target", "renamed"]
attach = ["no_such_function", "vfs_write"]

[[program]]
name = ["optional", "needs_a_driver"]
wanted = "if-hook-exists"

[[program]]
name = "needs_a_driver"
needs = ["/sys/kernel/btf/vmlinux", "/sys/no-such-driver"]

[[program]]
name = "sampler"
attach = ["no-such-event", "cpu-clock"]

[[program]]
name = "untyped"
section = "kprobe/vfs_read"

[[program]]
name = "sleeps"
section = "uprobe.s"
since = "6.0"

[[map]]
name = ["table", "of_undefined.inner"]
value_size = 64
"""


@pytest.fixture(scope="module")
def configured(project, bare):
    (project / "flagged.bpf.c").write_text('#include "common.h"\nEMPTY_PROGRAM(SECTION, NAME)\n')
    command = "ccache clang -target bpf -DNAME=flagged -c flagged.bpf.c -o out/flagged.o"
    database = [{"directory": str(project), "file": "flagged.bpf.c", "command": command}]
    (project / "compile_commands.json").write_text(json.dumps(database))
    names = "pages", "folios", "linked", "old_field.bpf.c", "typed_ring"
    advice = {text for name in names for row in bare.of(name) for text in row["advice"]}
    assert len(advice) == 4 and all(text in bare.text for text in advice)
    (project / "verify.toml").write_text("\n".join([KNOWN_TO_THE_PROJECT, *advice]))
    return Run(project.parent, "--config", project / "verify.toml")


@pytest.mark.thorough
def test_the_suggested_lines_work(configured):
    assert configured.verdicts("pages") == "ok not-wanted"
    assert configured.verdicts("folios") == "not-wanted ok"
    assert configured.verdicts("linked") == configured.verdicts("old_field") == "ok ok"


@pytest.mark.thorough
def test_with_a_configuration(configured):
    off, on = "reads_packet=0", "reads_packet=1"
    assert configured.verdicts("flagged") == "ok ok"
    for program in ("no_target", "renamed", "large_value", "switched", "sampler", "untyped"):
        assert configured.verdicts(program, off) == "ok ok"
    for program in ("inner_undefined", "anonymous_member", "typed_ring"):
        assert configured.verdicts(program, off) == "ok ok"
    assert configured.verdicts("sleeps", off) == "not-wanted ok"
    assert configured.verdicts("optional", off) == "not-wanted not-wanted"
    assert configured.verdicts("needs_a_driver", off) == "not-wanted not-wanted"
    assert "/sys/no-such-driver" in configured.of("needs_a_driver", off)[0]["message"]
    assert configured.verdicts("switched", on) == "rejected rejected"
    assert configured.status == 1 and configured.junit.get("failures") == "2"


@pytest.mark.thorough
def test_an_own_kernel_and_a_baseline_with_failures(project, bare, tmp_path):
    (kernel,) = verify_kernels.of_cells([OLD], [], tmp_path)
    release = bare.of("kprobe")[0]["kernel"]
    baseline = [row | {"cell": release} for row in bare.rows if row["cell"] == OLD]
    (tmp_path / "base.json").write_text(json.dumps(baseline))
    image, modules = kernel.folder() / "vmlinuz", kernel.folder() / "lib/modules" / release
    options = "--kernel", image, "--kernel", modules, "--baseline", tmp_path / "base.json"
    run = Run(project, "alternatives.bpf.c", "damaged.o", "--clang=19", *options)
    assert {row["cell"] for row in run.rows} == {release}
    assert run.verdicts("pages") == "ok" and run.verdicts("folios") == "not-loaded"
    assert run.status == 0 and "2 not-loaded (known)" in run.text
