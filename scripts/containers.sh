# shellcheck shell=bash disable=SC2154,SC2034
# Docker or podman, on base images that need no registry.

# Sets $engine, and the options of its `build` and `run`.
choose_engine() {
	engine=("${MEMTRACK_ENGINE:-podman}")
	have "${engine[0]}" || [[ -n ${MEMTRACK_ENGINE-} ]] || engine=(docker)
	require test-containers "${engine[0]}" mmdebstrap
	# crun refuses hybrid cgroups, and podman's default limits need CAP_SYS_RESOURCE.
	[[ ${engine[0]} != podman ]] || ! have runc || engine+=(--runtime runc)
	limits=(--ulimit nofile=4096:4096 --ulimit nproc=4096:4096)
	# What recording needs, and no more.
	privileges=(--cap-add SYS_ADMIN --cap-add SYS_PTRACE --cap-add SYS_CHROOT
		--security-opt seccomp=unconfined --security-opt apparmor=unconfined)
}

containers() {
	as_root "${engine[@]}" "$@"
}

# get_base_image RELEASE: sets $base to a minimal image of that Debian release.
get_base_image() {
	base=$("$repo/matrix/fetch" image "$1")
}
