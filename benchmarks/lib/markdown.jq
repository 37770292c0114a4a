include "format";

def text: gsub("(?<c>[|`<>*_\\[\\]\\\\])"; "\\\(.c)");
def row: "| " + join(" | ") + " |";
def table($title; $head; cells):
  select(length > 0) | "", "### \($title)", "", ($head | row),
  ($head | to_entries | map(if .key == 0 then "---" else "--:" end) | row), (.[] | [cells] | row);

(.run | "`\(.command)` on \(.date): \(.cpus) × \(.cpu | text), Linux \(.kernel | text), \(.versions | map(text) | join(", "))."),
(.omitted[] | "", "Left out: \(.name), because \(.reason)."),
(.failures | table("Failed runs, which are not results"; ["run", "reason"]; "\(.name) under \(.tool)", (.reason | text))),
(.targets | table("Targets"; ["target", "at most", "measured", ""];
  (if .unit == "×" then "×" else " \(.unit)" end) as $unit
  | .what, "\(.limit | digits)\($unit)", "\(.measured | digits)\($unit)", if .met then "met" else "**missed**" end)),
(.workloads | in_order(.name)[] | table(
  .[0] | "\(.name): \(.description)\(.events | show(" (\(count) events)"))";
  ["tool", "wall time", "against untraced", "CPU time", "added for each event", "recorder's memory", "trace", "goes on after exit"];
  .tool, "\(.wall.median | seconds) ± \(.wall.stddev // 0 | seconds)",
  (.ratio | ratio) + (.ratio_stddev | show(" ± \(digits)")), (.cpu | seconds), (.seconds_per_event | seconds),
  (.recorder_bytes | bytes), (.trace_bytes | bytes), (.background_seconds | if . < 1e-3 then "" else seconds end))),
(.races | in_order(.name)[] | table(.[0].name;
  ["command", "least wall time", "against the first", "least CPU time", "against the first", "median wall time", "runs"];
  .tool, (.wall.min | seconds), (.ratio | ratio), (.cpu | seconds), (.cpu_ratio | ratio),
  "\(.wall.median | seconds) ± \(.wall.stddev // 0 | seconds)", .wall.runs)),
(.figures | in_order(.name)[] | table(.[0].name; ["figure", "measured"];
  .what, (.unit as $unit | .value | if $unit == "s" then seconds elif $unit == "B" then bytes
    elif $unit == "×" then ratio else "\(digits) \($unit)" end))),
(.startup | table("Start-up and teardown"; ["tool", "before `main`", "after `main`", "goes on after exit"];
  .tool, (.startup_seconds, .teardown_seconds | seconds), (.background_seconds | if . < 1e-3 then "" else seconds end))),
(.allocators | table("A pair under each allocator"; ["pair", "engine", "added", "against glibc malloc/free"];
  .name, .tool, (.seconds_per_pair | seconds), (.ratio | ratio))),
(.bystanders | table("A bystander beside a recorded churn, against beside an untraced one";
  ["heavy on", "CPU time", "wall time"]; .name, (.cpu_ratio, .wall_ratio | ratio))),
(.lengths | table("Long recordings of churn, and reading them with `report` or heaptrack_print";
  ["tool", "events", "recorder's memory", "time to read", "reader's memory"];
  .tool, (.name | count), (.recorder_bytes | bytes), (.reader_seconds | seconds), (.reader_bytes | bytes)))
