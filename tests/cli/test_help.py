import re

import pytest
from support import MEMTRACK, REPO, memtrack, refusal, run

COMMANDS = re.findall(r"^  (\w+)", memtrack("--help").stdout.split("\n\n")[2], re.M)


def complete(*words):
    script = """. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _memtrack "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    path = REPO / "share/completions/memtrack.bash"
    return run("bash", "-c", script, path, MEMTRACK, *words).stdout.split()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(command):
    text = memtrack("help", command).stdout
    assert text.startswith(f"usage: memtrack {command}") and "\nExample" in text


def test_an_unknown_command_is_refused():
    assert "'reprot' is not a command" in refusal("reprot")
    assert memtrack(status=2).stderr.startswith("usage:")


def test_the_man_page_renders_each_commands_help(tmp_path):
    run(REPO / "share/man/make-page", MEMTRACK, tmp_path / "page")
    done = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", tmp_path / "page")
    assert done.stderr == ""
    assert {"record", "report", "export", "diff", "ab", "track"} <= set(COMMANDS)
    for command in COMMANDS:
        assert " ".join(memtrack("help", command).stdout.split()) in " ".join(done.stdout.split())


def test_completion_offers_commands_flags_and_values():
    assert complete("") == [*COMMANDS, "--help", "--version"]
    assert (
        complete("diff", "a", "b", "--f") == "--format --fail-on --from --function --fold".split()
    )
    assert complete("report", "--metric", "le") == ["leaked"]
    assert complete("region", "") == ["start", "stop"]
    assert complete("cpu", "--c") == ["--call-graph", "--codspeed", "--codspeed-dir"]
    assert complete("report", "app.tr") == []
    assert "printf" in complete("record", "--", "print")
    assert complete("record", "--", "ls", "--r") == []


@pytest.mark.parametrize(
    "command, operands", [("export", ["a"]), ("diff", ["a", "b"]), ("ab", ["a", "b"])]
)
def test_completion_knows_every_format(command, operands):
    choices = refusal(command, *operands, "--format", "?").split()[-1].split("|")
    assert complete(command, "--format", "") == choices
