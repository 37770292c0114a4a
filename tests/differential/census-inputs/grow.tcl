while {[gets stdin line] >= 0} {
    for {set i 0} {$line == 2 && $i < 30000} {incr i} { lappend kept [string repeat x 1000] }
    puts "size -"
    flush stdout
}
