# shellcheck shell=bash
# Starts Apache's prefork server on loopback, asks it for a file a few times, and stops it.
set -e
modules=/usr/lib/apache2/modules
cat >httpd.conf <<END
LoadModule mpm_prefork_module $modules/mod_mpm_prefork.so
LoadModule authz_core_module $modules/mod_authz_core.so
ServerName localhost
Listen 127.0.0.1:$PORT
DocumentRoot $PWD
ErrorLog errors.log
PidFile httpd.pid
DefaultRuntimeDir .
User nobody
Group nogroup
StartServers 3
MaxConnectionsPerChild 4
END
# In a session of its own, because the server signals its whole process group when it stops.
timeout 120 setsid apache2 -d "$PWD" -f httpd.conf -DFOREGROUND &
server=$!
trap 'kill "$server"; wait "$server"' EXIT
until (: </dev/tcp/127.0.0.1/"$PORT") 2>/dev/null; do
	kill -0 "$server"
	sleep 0.1
done
for _ in {1..10}; do
	exec 3<>/dev/tcp/127.0.0.1/"$PORT"
	printf 'GET /words.txt HTTP/1.0\r\n\r\n' >&3
	sed '1p; 1,/^\r$/d' <&3 | cksum
done
