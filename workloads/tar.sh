# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='`tar -cf` of /usr/bin'
output=$scratch/bin.tar
command=(tar -cf "$output" -C /usr bin)
cache_mib=$(du -sm /usr/bin | cut -f1)
rounds=41 # runs differ by more than the 10% that a tracker may add
