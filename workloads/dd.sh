# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='`dd` of 64 × 1 MiB from /dev/zero'
output=$scratch/zeros
command=(dd if=/dev/zero "of=$output" bs=1M count=64 status=none)
