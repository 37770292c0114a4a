# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='a million malloc/free pairs of varied sizes, from 1,024 stacks 10 to 17 frames deep'
command=("$programs/churn" 1000000)
only_pairs=1
