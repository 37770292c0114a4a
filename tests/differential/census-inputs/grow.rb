require "objspace"
$stdout.sync = true
kept = []
while (line = gets)
  30_000.times { kept << "x" * 1000 } if line == "2\n"
  GC.start
  puts "size #{ObjectSpace.memsize_of_all}"
end
