# Turns the measured rows into results.json: derived figures, and each target beside its measure.

def median: sort | .[length / 2 | floor];
def over($divisor): if . == null or $divisor == null or $divisor == 0 then null else . / $divisor end;
def less($other): if . == null or $other == null then null else . - $other end;
def find($name; $tool): first(.[] | select(.name == $name and .tool == $tool)) // null;
def spread: (.wall.stddev // 0) / .wall.mean;
def background: . as $row | .settled_us | less($row.ended_us) | over(1e6);

def workloads:
  . as $rows | map(
    .name as $name
    | ($rows | find($name; "untraced")) as $base
    # Every tool is charged for the same events: those that memtrack counted.
    | ([$rows[] | select(.name == $name) | .events | values] | first) as $events
    | (.wall.median | over($base.wall.median)) as $ratio
    | {name, tool, description, processes, wall, cpu, $events, trace_bytes, $ratio,
       ratio_stddev: (if $ratio and .tool != "untraced"
         then $ratio * (pow(spread; 2) + pow($base | spread; 2) | sqrt) else null end),
       seconds_per_event: (if .tool == "untraced" then null
         else .wall.median | less($base.wall.median) | over($events) end),
       recorder_bytes: (.tool_bytes | if . == 0 then null else . end),
       background_seconds: background});

def startup:
  to_entries | group_by(.value.tool) | sort_by(.[0].key) | map(map(.value) | {
    tool: .[0].tool,
    startup_seconds: (map(.stamp_us - .started_us) | median / 1e6),
    teardown_seconds: (map(.ended_us - .stamp_us) | median / 1e6),
    background_seconds: (map(background) | median)});

def allocators:
  . as $rows
  | def cost: . as $row | .wall.median | less($rows | find($row.name; "untraced").wall.median) | over($row.pairs);
  map(select(.tool != "untraced") | .tool as $tool | {
    name, tool, seconds_per_pair: cost,
    ratio: (cost | over($rows | find("glibc malloc/free"; $tool) | cost))});

def bystanders:
  . as $rows | map(select(.tool != "untraced") | .name as $name
    | ($rows | find($name; "untraced")) as $base
    | {name, tool, cpu_ratio: (.cpu | over($base.cpu)),
       wall_ratio: (.wall.median | over($base.wall.median))});

def races:
  . as $rows | map(.name as $name | first($rows[] | select(.name == $name)) as $base
    | {name, tool, wall, cpu: .least_cpu, ratio: (.wall.min | over($base.wall.min)),
       cpu_ratio: (.least_cpu | over($base.least_cpu))});

def lengths: map({name, tool, recorder_bytes: .tool_bytes, reader_seconds: .wall.median, reader_bytes});

def targets:
  def target($what; $limit; $unit; $measured):
    select($measured != null) | {$what, $limit, $unit, $measured, met: ($measured <= $limit)};
  def wall($name; $tool; $other):
    . as $all | .workloads | find($name; $tool).wall.median | over($all.workloads | find($name; $other).wall.median);
  def growth($tool; key):
    .lengths | (find("4000000"; $tool) | key) as $short | find("40000000"; $tool) | key | over($short);
  . as $all | [
    target("churn: bpf against the floor of empty probes"; 1.25; "×"; wall("churn"; "bpf"; "floor")),
    target("churn: a pair under bpf against a pair under the floor"; 1.5; "×";
      .workloads | find("churn"; "floor").seconds_per_event as $floor
      | find("churn"; "bpf").seconds_per_event | over($floor)),
    target("deep: bpf against probes that only copy the stack"; 1.3; "×"; wall("deep"; "bpf"; "floor-copy")),
    target("shell: time added to each process under bpf"; 2; "ms";
      .workloads | find("shell"; "untraced").wall.median as $base | find("shell"; "bpf")
      | .processes as $count | .wall.median | less($base) | over($count) | over(1e-3)),
    (("bpf", "preload") as $engine | (
      (("ls", "dd") as $name | target("\($name): \($engine) against heaptrack"; 0.5; "×"; wall($name; $engine; "heaptrack"))),
      target("tar: \($engine) against untraced"; 1.1; "×"; wall("tar"; $engine; "untraced")),
      target("tar: \($engine) against heaptrack"; 1; "×"; wall("tar"; $engine; "heaptrack")),
      target("the \($engine) recorder's memory, on its worst workload"; 200; "MiB";
        [.workloads[] | select(.tool | startswith($engine)) | .recorder_bytes] | max | over(1048576)),
      target("the \($engine) recorder's memory at ten times the length"; 1.05; "×"; growth($engine; .recorder_bytes)),
      (("churn", "sqlite3") as $name | target("\($name): trace size for each event under \($engine)"; 4; "B";
        .workloads | find($name; $engine) | .events as $events | .trace_bytes | over($events))))),
    target("chromium: bpf against untraced"; 6; "×"; wall("chromium"; "bpf"; "untraced")),
    target("clang: bpf against heaptrack"; 1.4; "×"; wall("clang"; "bpf"; "heaptrack")),
    ((["churn", 0.25], ["seesaw", 0.25], ["churn-threads", 1 / 3], ["sqlite3", 0.6], ["clang", 0.43]) as [$name, $limit] |
      target("\($name): preload against heaptrack"; $limit; "×"; wall($name; "preload"; "heaptrack")),
      target("\($name): preload's CPU time against heaptrack's"; 1; "×";
        .workloads | find($name; "heaptrack").cpu as $other | find($name; "preload").cpu | over($other))),
    (.allocators | map(select(.tool == "bpf" and .name != "glibc malloc/free")) | max_by(.ratio) |
      target("the dearest pair under bpf (\(.name)) against glibc malloc/free"; 1.5; "×"; .ratio)),
    (.bystanders[] | target("CPU time of a bystander that is heavy on \(.name)"; 1.1; "×"; .cpu_ratio)),
    target("`report` on 4 million events against heaptrack_print"; 0.5; "×";
      .lengths | find("4000000"; "heaptrack").reader_seconds as $other
      | find("4000000"; "bpf").reader_seconds | over($other)),
    target("the memory of `report` at ten times the length"; 1.1; "×"; growth("bpf"; .reader_bytes))
  ];

def section($name): map(select(.section == $name and .failed == null));

(section("target") | map({what, limit, unit, measured, met: (.measured <= .limit)})) as $own_targets
| {
  run: $run,
  workloads: (section("workload") | workloads),
  startup: (section("startup") | startup),
  allocators: (section("allocators") | allocators),
  bystanders: (section("bystanders") | bystanders),
  lengths: (section("length") | lengths),
  races: (section("race") | races),
  figures: (section("figure") | map({name, what, value, unit})),
  omitted: (section("omitted") | map({name, reason})),
  failures: map(select(.failed != null) | {section, name, tool, reason: .failed})
} | .targets = targets + $own_targets
