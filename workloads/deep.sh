# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='150,000 pairs from under 100 frames that hold 32 KiB of stack'
command=("$programs/deep" 150000)
only_pairs=1
