# shellcheck shell=bash
# Starts Redis on a Unix socket, fills it, has it save from a child, and stops it.
set -e
# Debian's server and its checker are one program, which goes by its name. The package that has the
# server's name would start one.
ln -s "$(command -v redis-check-rdb)" redis-server
timeout 120 ./redis-server --port 0 --unixsocket socket --logfile log &
server=$!
trap 'kill "$server"; wait "$server"' EXIT
until redis-cli -s socket ping >/dev/null 2>&1; do
	kill -0 "$server"
	sleep 0.1
done
sed -n '1,3000s/^/SET /p' words.txt | redis-cli -s socket | uniq -c
redis-cli -s socket bgsave
until [ -e dump.rdb ]; do
	kill -0 "$server"
	sleep 0.1
done
redis-cli -s socket dbsize
