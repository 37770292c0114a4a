# The small table that docs/benchmarks.md opens with.
include "format";

def row: "| " + join(" | ") + " |";
def against($base): if . == null then "" else "\(.wall.median | seconds) (\(.wall.median / $base | ratio))" end;

(["wall time", "untraced", "preload", "bpf", "heaptrack"] | row),
"| --- | --: | --: | --: | --: |",
(.workloads as $all
  | (["ls", "`ls -la /usr/bin`"], ["redis", "Redis under load"],
     ["clang", "a clang++ compile"], ["rustc", "a rustc compile"], ["chromium", "headless Chromium"],
     ["churn", "a million malloc/free pairs"]) as [$name, $title]
  | ([$all[] | select(.name == $name)] | INDEX(.tool)) as $by | $by.untraced.wall.median | values | . as $base
  | [$title, ($base | seconds), ($by | .preload, .bpf, .heaptrack | against($base))] | row)
