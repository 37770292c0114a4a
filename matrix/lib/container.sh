# shellcheck shell=bash disable=SC2154,SC2034
# The userland cells.

# Sets $image.
get_userland_image() {
	local recipe=$repo/docker/userland.Dockerfile
	image=localhost/memtrack-userland:$release-$(sha256sum <"$recipe" | cut -c 1-12)
	! containers image inspect "$image" &>/dev/null || return 0
	get_base_image "$release"
	say "installing the compilers and allocators of $release"
	quietly containers build --network=host "${limits[@]}" --build-arg "BASE=$base" -t "$image" \
		-f "$recipe" "$repo/docker"
}

# memtrack inside: its own pid namespace, and overlayfs.
run_inside() {
	local name=memtrack-$cell-$BASHPID compiled=$work/fixtures/$cell status=0
	mkdir -p "$compiled"
	as_root timeout --foreground -k 5 "$deadline" "${engine[@]}" run --rm --init --name "$name" \
		--network=none "${limits[@]}" "${privileges[@]}" \
		-e PATH=/payload/bin:/usr/sbin:/usr/bin:/sbin:/bin \
		-v "$payload:/payload" -v "$results:/results" -v "$compiled:/compiled" \
		"$image" sh /payload/job </dev/null 2>&1 |
		show_output || status=$?
	containers rm -f "$name" &>/dev/null || true
	as_root chown -R "$(id -u):$(id -g)" "$results" "$payload"
	((status != 124 && status != 137)) || conclude timeout "still running after $deadline s"
	[[ -e $results/kernel ]] || conclude boot-failure "the container did not start; see output.log"
}

# memtrack outside: on the host, recording a process in the container.
run_outside() {
	local way
	for way in attach launch; do
		as_root "$repo/matrix/container/check" "$results" "host-$way" \
			timeout 120 "$repo/matrix/container/from-host" "$way" "$payload" "$image" \
			"${engine[@]}" run --rm --network=none "${limits[@]}"
	done
}

run_container_cell() {
	failing_as unavailable "the image could not be had"
	choose_engine
	get_userland_image
	failing_as build-failure "memtrack did not build"
	make_payload
	[[ -n $own_command ]] || add_fixture_sources
	failing_as boot-failure "the container did not start"
	write_job
	run_inside
	[[ ! -e $payload/visitor ]] || run_outside
	judge_job
}
