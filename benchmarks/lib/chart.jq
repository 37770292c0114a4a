# One panel for each workload, with a bar of wall time for each tool. Panels have their own scales.
include "format";

def colour: if startswith("bpf") then "#2b6cb0" elif . == "preload" then "#2f855a"
  elif . == "untraced" or startswith("floor") then "#a0aec0" else "#c05621" end;
def panel($x; $y):
  (map(.wall.median) | max) as $longest
  | "<text x=\"\($x)\" y=\"\($y)\" font-weight=\"bold\">\(.[0].name | @html)</text>",
  (to_entries[] | ($y + 18 * (.key + 1)) as $line | .value | (.wall.median / $longest * 200 | ceil) as $width
    | "<text x=\"\($x + 92)\" y=\"\($line)\" text-anchor=\"end\">\(.tool)</text>"
    + "<rect x=\"\($x + 98)\" y=\"\($line - 11)\" width=\"\($width)\" height=\"14\" fill=\"\(.tool | colour)\"/>"
    + "<text x=\"\($x + 103 + $width)\" y=\"\($line)\">\(.wall.median | seconds)\(.ratio | show(", \(ratio)"))</text>");

(.workloads | in_order(.name)) as $panels
| [range(0; $panels | length; 2) as $i | $panels[$i:$i + 2]] as $rows
| (reduce $rows[] as $row ([56]; . + [last + 18 * ($row | map(length) | max) + 34])) as $tops
| "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"860\" height=\"\($tops | last - 16)\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#1a202c\">",
  "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>",
  "<text x=\"16\" y=\"26\" font-size=\"15\">Wall time of the whole command, and its ratio to untraced (shorter is better)</text>",
  ($rows | to_entries[] | $tops[.key] as $y | .value | to_entries[] | (16 + 420 * .key) as $x | .value | panel($x; $y)),
  "</svg>"
