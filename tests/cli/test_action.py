"""Runs the steps of action.yml as a runner would, against a stand-in for GitHub's `gh`."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml
from profiling import program, recorder_words
from support import DATA, MEMTRACK, MIB, REPO, cpu_profile, run
from tracefile import Trace

ACTION = yaml.safe_load((REPO / "action.yml").read_text())

GH = r"""#!/bin/bash
cd "$HUB" && echo "$*" >>calls
case $* in
*actions/artifacts*) cat artifacts.json ;;
*/compare/*) cat comparison.json ;;
run\ download*) cp -r "run-$3" "${@: -1}" ;;
*--method*) [[ ! -e read-only ]] && cat >posted.json ;;
*) cat comments.json ;;
esac
"""

# Runs the command, but leaves the trace that the test prepared.
RECORDER = r"""#!/bin/bash
[[ $1 == record || $1 == cpu ]] || exec "$MEMTRACK" "$@"
prepared=$HUB/$1.trace
while [[ $1 != -o ]]; do shift; done
cp "$prepared" "$2" && "${@:4}"
"""


def heap(size):
    trace = Trace()
    trace.alloc(size, "main grow_cache")
    return trace


class Workflow:
    def __init__(self, folder):
        self.folder, self.artifacts = folder, []
        for name, script in ("gh", GH), ("recorder", RECORDER):
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
        (folder / "comments.json").write_text('[{"id": 1, "body": "Looks good"}]')
        self.record(heap(100), cpu_profile(parse=1000, emit=3000))

    def record(self, heap_trace, cpu_trace=None):
        heap_trace.save(self.folder / "record.trace")
        if cpu_trace:
            cpu_trace.save(self.folder / "cpu.trace")

    def upload(self, name, path, branch, repository):
        number = len(self.artifacts) + 1
        shutil.copytree(path, self.folder / f"run-{number}")
        source = dict(id=number, head_branch=branch, head_repository_id=repository, repository_id=1)
        source["head_sha"] = f"commit{number}"
        self.artifacts.append(
            dict(name=name, expired=False, created_at=number, workflow_run=source)
        )

    def run(self, branch="topic", repository=1, listing=None, **inputs):
        """Returns the exit status of the first step that fails."""
        values = {f"inputs.{key}": spec.get("default") for key, spec in ACTION["inputs"].items()}
        given = dict(command="true", baseline_branch="main", sudo="false", token="secret")
        given.update({"memtrack": str(self.folder / "recorder"), **inputs})
        values.update({f"inputs.{key.replace('_', '-')}": value for key, value in given.items()})
        values["github.event.pull_request.number"] = "" if branch == "main" else "9"
        listed = [each for each in self.artifacts if each["name"] == "memtrack-default"]
        (self.folder / "artifacts.json").write_text(listing or json.dumps({"artifacts": listed}))
        outputs, summary = self.folder / "outputs", self.folder / "summary"
        summary.write_text("")

        def expand(text):
            return re.sub(r"\$\{\{ (.*?) }}", lambda match: values[match[1]], text)

        for step in ACTION["runs"]["steps"]:
            if "uses" in step:
                self.results = expand(step["with"]["path"])
                self.upload(expand(step["with"]["name"]), self.results, branch, repository)
                continue
            outputs.write_text("")
            environment = {
                "PATH": f"{self.folder}:{os.environ['PATH']}",
                "MEMTRACK": MEMTRACK,
                "HUB": self.folder,
                "RUNNER_TEMP": self.folder,
                "GITHUB_ACTION_PATH": REPO,
                "GITHUB_REPOSITORY": "owner/app",
                "GITHUB_SHA": f"commit{len(self.artifacts) + 1}",
                "GITHUB_OUTPUT": outputs,
                "GITHUB_STEP_SUMMARY": summary,
                **{name: expand(value) for name, value in step["env"].items()},
            }
            done = subprocess.run(["bash", "-c", step["run"]], env=environment, cwd=self.folder)
            self.summary = summary.read_text()
            if done.returncode:
                return done.returncode
            for name, value in (line.split("=", 1) for line in outputs.read_text().splitlines()):
                values[f"steps.{step['id']}.outputs.{name}"] = value
        return 0

    def posted(self):
        return json.loads((self.folder / "posted.json").read_text())["body"]


@pytest.fixture
def workflow(tmp_path):
    return Workflow(tmp_path)


def test_a_missing_baseline_is_reported_and_passes(workflow):
    assert workflow.run(fail_on="peak>0", command='[ -z "${GH_TOKEN-}" ]') == 0
    assert "no heap baseline" in workflow.summary and "grow_cache" in workflow.summary
    assert workflow.posted() == workflow.summary


def test_a_failed_gate_still_comments_and_uploads(workflow):
    workflow.run("main")
    assert workflow.run(fail_on="peak>=1MiB") == 0
    assert "No differences" in workflow.posted()
    workflow.record(heap(2 * MIB))
    assert workflow.run(fail_on="# memory\r\ncount>0\r\n\r\n peak>=1MiB\r\n") == 1
    assert re.search(r"\*\*FAILED\*\* ` ?peak>=1MiB`.*grow_cache", workflow.posted(), re.S)
    assert sorted(os.listdir(workflow.results)) == (
        "comment.md heap-diff.svg heap.html heap.svg heap.trace".split()
    )


def test_the_baseline_is_the_latest_good_run_of_this_repositorys_main(workflow):
    workflow.run("main")
    workflow.record(heap(200))
    workflow.run("main")
    workflow.record(heap(300))
    workflow.run("main", repository=2)
    workflow.run("main", command="false")
    workflow.run("topic")
    assert workflow.run() == 0
    assert "| Peak heap | 200 B | 300 B |" in workflow.summary


def test_the_merge_bases_run_is_preferred_and_its_absence_is_told(workflow):
    for size in 100, 200, 300:
        workflow.record(heap(size))
        workflow.run("main")
    for base, size, words in [
        ("commit2", 200, "run of the merge base, commit2."),
        ("older", 300, "merge base older has no run**, so the baseline is the base branch's"),
        (None, 300, "merge base could not be found"),
    ]:
        answer = {"merge_base_commit": {"sha": base}} if base else {"message": "Not Found"}
        (workflow.folder / "comparison.json").write_text(json.dumps(answer))
        assert workflow.run() == 0
        assert f"| Peak heap | {size} B | 300 B |" in workflow.summary
        assert words in workflow.summary
    assert "repos/owner/app/compare/main...commit4" in (workflow.folder / "calls").read_text()


def test_one_run_fails_a_threaded_peak_only_if_one_was_asked_for(workflow):
    def threaded(size):
        trace = heap(size)
        trace.switch(100, tid=101)
        trace.alloc(1, "worker")
        return trace

    workflow.record(threaded(100))
    workflow.run("main")
    workflow.record(threaded(2 * MIB))
    assert workflow.run(fail_on="peak>=1MiB") == 0
    assert "meets the rule, but may come from how threads overlap" in workflow.summary
    assert workflow.run(fail_on="peak>=1MiB", runs="1") == 1
    assert workflow.run(fail_on="peak>=1MiB\nallocated>=1MiB") == 1


def test_a_rule_on_regions_records_them(workflow, recorder):
    script = "printf 'start load\\nalloc %d\\nstop load\\n' {} | " + str(program("puppet"))
    inputs = dict(memtrack=MEMTRACK, fail_on="region:peak>=1MiB")
    assert workflow.run("main", command=script.format(100), **inputs) == 0
    assert workflow.run(command=script.format(2 * MIB), **inputs) == 1
    assert "1 region grew that much: `load`" in workflow.summary


def test_several_runs_are_recorded_and_compared(workflow):
    workflow.run("main", runs="3")
    workflow.record(heap(2 * MIB))
    assert workflow.run(runs="2", command="echo >>ran", fail_on="stack:peak>=1MiB") == 1
    assert "means of 3 base runs and 2 head runs" in workflow.posted()
    assert (workflow.folder / "ran").read_text() == "\n\n"
    assert workflow.run(runs="0") != 0


def test_one_comment_holds_heap_and_cpu(workflow):
    rules = "peak>=1MiB\nself>=3pp"
    workflow.run("main", mode="both", fail_on=rules)
    workflow.record(heap(100), cpu_profile(parse=2000, emit=3000))
    assert workflow.run(mode="both", fail_on=rules) == 1
    assert "**Passed** `peak>=1MiB`" in workflow.posted()
    assert "**FAILED** `self>=3pp`: `parse` grew from 25.0% to 40.0%" in workflow.posted()


def test_an_earlier_comment_is_replaced(workflow):
    workflow.run()
    (workflow.folder / "comments.json").write_text(json.dumps([dict(id=5, body=workflow.posted())]))
    workflow.run()
    assert re.findall(r"--method (\S+ \S+)", (workflow.folder / "calls").read_text()) == [
        "POST repos/owner/app/issues/9/comments",
        "PATCH repos/owner/app/issues/comments/5",
    ]


def test_a_token_that_cannot_comment_fails_nothing(workflow):
    (workflow.folder / "read-only").touch()
    assert workflow.run() == 0 and "grow_cache" in workflow.summary


@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize(
    "inputs, cause",
    [
        (dict(fail_on="peak>=lots"), "no amount"),
        (dict(fail_on="self>=3pp"), "no metric 'samples'"),
        (dict(module="absent"), "no module"),
        (dict(command="false | true\ntrue"), "failed with status 1"),
        (dict(listing="Bad gateway"), "could not be fetched"),
    ],
)
def test_what_cannot_be_judged_fails_and_says_why(workflow, with_baseline, inputs, cause):
    if with_baseline:
        workflow.run("main")
    assert workflow.run(**inputs) == 2
    assert cause in workflow.posted()


def test_a_real_regression_is_caught(workflow, recorder):
    inputs = dict(memtrack=MEMTRACK, command="./cache", fail_on="peak>=1MiB")
    for branch, flags, status in ("main", [], 0), ("topic", ["-DREGRESSED"], 1):
        run("cc", "-g", *flags, DATA / "cache.c", "-o", workflow.folder / "cache")
        assert workflow.run(branch, **inputs) == status
    assert "grow_cache" in workflow.posted()


def test_a_real_slowdown_is_caught(workflow):
    recorder_words("cpu")
    inputs = dict(memtrack=MEMTRACK, mode="cpu", cpu_options="--user-only", fail_on="self>=3pp")
    for branch, parts, status in ("main", "3 1", 0), ("topic", "3 4", 1):
        assert workflow.run(branch, command=f"{program('spin')} 300 {parts}", **inputs) == status
    assert "`light` grew" in workflow.posted() and "[kernel]" not in workflow.posted()


def test_a_workload_can_be_profiled(tmp_path, recorder):
    if os.geteuid() != 0:
        pytest.skip("the script records through sudo")
    environment = {**os.environ, "MEMTRACK_BINARY": MEMTRACK}
    markdown = run(REPO / "action/profile", tmp_path, "both", "ls", env=environment).stdout
    assert "| Wall time |" in markdown and "Top functions" in markdown
    assert "ls, cpu: untraced" in markdown and "by CPU samples" in markdown
    assert sorted(os.listdir(tmp_path)) == (
        "count.svg cpu.html cpu.trace heap.html heap.trace peak.svg samples.svg".split()
    )
