# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='500,000 such pairs, shared between two threads'
command=("$programs/churn" 500000 2)
only_pairs=1
threads=2
