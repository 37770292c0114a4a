# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='a million malloc/free pairs of 4,096 sizes, under 10 to 17 frames of two alternating functions'
command=("$programs/seesaw" 1000000)
only_tools='bpf preload heaptrack'
