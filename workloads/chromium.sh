# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='headless Chromium loading a one-line local page'
echo '<p>memtrack</p>' >"$scratch/page.html"
command=(chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
	--disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND'
	--user-data-dir="$scratch/chromium" --dump-dom "file://$scratch/page.html")
((EUID)) || command+=(--no-sandbox) # it refuses to start as root otherwise
processes=28
only_tools='bpf preload'
