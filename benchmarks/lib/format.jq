# How figures are written in the tables and the chart.

def digits: if . == 0 then 0 else pow(10; 2 - (fabs | log10 | floor)) as $scale | (. * $scale | round) / $scale
  | if fabs >= 100 then round else . end end;
def show(format): if . == null then "" else format end;
def ratio: show("\(digits)×");
def seconds: show(if fabs >= 1 then "\(digits) s" elif fabs >= 1e-3 then "\(. * 1e3 | digits) ms"
  else "\(. * 1e6 | digits) µs" end);
def bytes: show(if . >= 1048576 then "\(. / 1048576 | digits) MiB" else "\(. / 1024 | digits) KiB" end);
def count: show(tostring | [while(. != ""; .[:-3]) | .[-3:]] | reverse | join(","));
def in_order(key): to_entries | group_by(.value | key) | sort_by(.[0].key) | map(map(.value));
