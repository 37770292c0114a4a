# shellcheck shell=bash disable=SC2154,SC2034
# Docker or podman.

# Sets $engine, and the options of its `build` and `run`.
choose_engine() {
	engine=("${MEMTRACK_ENGINE:-podman}")
	have "${engine[0]}" || [[ -n ${MEMTRACK_ENGINE-} ]] || engine=(docker)
	require test-containers "${engine[0]}"
	# crun refuses hybrid cgroups, and podman's default limits need CAP_SYS_RESOURCE.
	[[ ${engine[0]} != podman ]] || ! have runc || engine+=(--runtime runc)
	limits=(--ulimit nofile=4096:4096 --ulimit nproc=4096:4096)
	# What recording needs, and no more.
	privileges=(--cap-add SYS_ADMIN --cap-add SYS_PTRACE --cap-add SYS_CHROOT
		--security-opt seccomp=unconfined --security-opt apparmor=unconfined)
}

# choose_target TARGET [BASE]: sets the options that build that target of docker/Dockerfile.
choose_target() {
	local base=${2:-${MEMTRACK_BASE_IMAGE-}}
	build_options=(--network=host "${limits[@]}" -f "$repo/docker/Dockerfile" --target "$1"
		${base:+--build-arg "BASE=$base"})
}

# Whether an Action should work in an image, as it does on a runner that is not Debian.
prefers_container() {
	[[ -n ${MEMTRACK_ENGINE-} ]] ||
		{ ! grep -qsx ID=debian /etc/os-release && { have podman || have docker; }; }
}

containers() {
	as_root "${engine[@]}" "$@"
}

# get_base_image RELEASE: sets $base to a minimal image of that Debian release, made without a
# registry.
get_base_image() {
	base=$("$repo/matrix/fetch" image "$1")
}
