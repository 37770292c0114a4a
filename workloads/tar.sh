# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='`tar -cf` of /usr/bin'
output=$scratch/bin.tar
command=(tar -cf "$output" -C /usr bin)
