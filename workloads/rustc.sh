# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='`rustc -O` of a file that uses the standard containers'
output=$scratch/words.o
command=(/usr/bin/rustc -O -C codegen-units=1 --crate-type lib --emit obj "$repo/workloads/words.rs" -o "$output")
only_tools='bpf preload heaptrack'
