# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='Redis answering 100,000 SETs on a Unix socket, recorded with its client'
command=(sh -ec '
	redis-server --port 0 --unixsocket "$0" --save "" >/dev/null &
	trap "kill $!; wait" EXIT
	until [ -S "$0" ]; do kill -0 $! && sleep 0.01; done
	timeout 60 redis-benchmark -s "$0" -t set -n 100000 -r 100000 -P 16 -q' "$scratch/redis")
processes=4
only_tools='bpf preload'
