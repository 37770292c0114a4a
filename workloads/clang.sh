# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='`clang++ -O2 -c` of a file that uses the standard containers'
output=$scratch/words.o
command=(clang++ -O2 -c "$repo/workloads/words.cc" -o "$output")
only_tools='bpf bpf-no-stacks preload heaptrack'
