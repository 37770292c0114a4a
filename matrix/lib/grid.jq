# Makes three tables of the cells' results, and writes them as Markdown or HTML.
# A table's cell is text, or {text, state} where the state gives it a colour.

def tsv: split("\n") | map(select(. != "") | split("\t"));
def count(outcome): map(select(.outcome | test("^(" + outcome + ")$"))) | length;

def tally:
  if length == 0 then "" else
    count("fail|broken|xpass") as $bad
    | {state: (if $bad > 0 then "bad" else "good" end),
       text: ([count("pass"), ($bad | select(. > 0) | "\(.) FAILED"),
               (("skip", "xfail", "not offered") as $outcome | count($outcome) | select(. > 0) | "\(.) \($outcome)")]
              | map(tostring) | join(", "))}
  end;

def verdict:
  {state: (if .verdict == "passed" then "good" else "bad" end),
   text: (.verdict + (if (.scope // "full") == "full" then "" else " (\(.scope))" end))};

def suites_table:
  ([.[].cases[].suite] | unique) as $suites
  | {title: "Tests passed",
     head: (["cell", "kernel", "libc", "result"] + $suites + ["seconds"]),
     rows: map(.cases as $cases | [.name, .kernel // "", .libc // "", verdict]
       + ($suites | map(. as $suite | $cases | map(select(.suite == $suite)) | tally))
       + [.seconds // "" | tostring])};

def verifier_table:
  {title: "Verifier cost: the most that any program takes",
   head: ["cell", "loaded", "not offered", "costliest program", "instructions", "states", "stack bytes", "load ms"],
   rows: map(select(.verifier | any(.verdict == "ok")) | .name as $name | .verifier
     | (map(select(.verdict == "unavailable")) | length) as $missing | map(select(.verdict == "ok"))
     | [$name, length, $missing, max_by(.costs[0]).program, (range(4) as $i | map(.costs[$i]) | max // "")]
     | map(tostring))};

def exceptions_table:
  {title: "Failures, skips and expected failures",
   head: ["outcome", "tests", "cells", "reason"],
   rows: (map(select(.detail // "" | . != "") | [.verdict, "", .name, .detail])
     + ([.[] | .name as $cell | .cases[] | select(.outcome != "pass" and .outcome != "not offered") | .cell = $cell]
       | group_by([.outcome, .message]) | map(
         (map(.name | split(":")[0]) | unique) as $tests
         | [.[0].outcome, (if ($tests | length) > 6 then "\($tests | length) fixtures" else $tests | join(", ") end),
            (map(.cell) | unique | join(", ")), .[0].message])))};

def markdown:
  def text: gsub("(?<c>[|`<>*\\[\\]\\\\])"; "\\\(.c)");
  def cell: if type == "string" then text elif .state == "bad" then "**\(.text | text)**" else .text | text end;
  def row: "| " + join(" | ") + " |";
  .[] | "### \(.title)", "", (.head | row), (.head | map("---") | row), (.rows[] | map(cell) | row), "";

def html:
  def cell: if type == "string" then @html "<td>\(.)</td>" else @html "<td class=\"\(.state)\">\(.text)</td>" end;
  "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>memtrack's matrix</title>",
  "<style>body{font:14px sans-serif;margin:2em}table{border-collapse:collapse}",
  "td,th{border:1px solid #ccc;padding:.3em .7em;text-align:left}",
  ".good{background:#d9f2dd}.bad{background:#f9d4d4;font-weight:bold}</style><h1>memtrack's matrix</h1>",
  (.[] | @html "<h2>\(.title)</h2><table>", "<tr>\(.head | map(@html "<th>\(.)</th>") | add)</tr>",
    (.rows[] | "<tr>\(map(cell) | add)</tr>"), "</table>");

(.cells | map(
  .cases |= (tsv | map({suite: .[0], name: .[1], outcome: .[2], message: .[3]}))
  | .verifier |= (tsv | map({program: .[0], verdict: .[2], costs: (.[3:7] | map(tonumber? // null))})))) as $cells
| (.names + ([$cells[].name] - .names))
| map(. as $name | first($cells[] | select(.name == $name)) // {name: ., verdict: "not run", cases: [], verifier: []})
| [suites_table, verifier_table, exceptions_table | select(.rows != [])]
| if $format == "md" then markdown else html end
