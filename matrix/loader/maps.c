#include "maps.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	// Within the kernel's limit of frames, whether a frame is an address or has a build id.
	STACK_TRACE_SIZE = 31 * sizeof(struct bpf_stack_build_id),
};

void maps_leave_out_all(struct bpf_object *object)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object)
	{
		bool constant = bpf_map__map_flags(map) & BPF_F_RDONLY_PROG;

		bpf_map__set_pin_path(map, NULL);
		bpf_map__set_autocreate(map, constant && bpf_map__is_internal(map));
	}
}

void maps_keep(struct bpf_object *object, const char *name)
{
	bool in_arena = strcmp(name, ".addr_space.1") == 0;
	struct bpf_map *map, *named = bpf_object__find_map_by_name(object, name);

	bpf_object__for_each_map(map, object)
	{
		if (map == named || (in_arena && bpf_map__type(map) == BPF_MAP_TYPE_ARENA))
			bpf_map__set_autocreate(map, true);
	}
}

// libbpf counts the CPUs for a perf event array, and the other types here have no limit.
static unsigned usual_entries(enum bpf_map_type type)
{
	switch (type) {
	case BPF_MAP_TYPE_PERF_EVENT_ARRAY:
	case BPF_MAP_TYPE_CGROUP_STORAGE:
	case BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE:
	case BPF_MAP_TYPE_CGRP_STORAGE:
	case BPF_MAP_TYPE_INODE_STORAGE:
	case BPF_MAP_TYPE_SK_STORAGE:
	case BPF_MAP_TYPE_TASK_STORAGE:
		return 0;
	case BPF_MAP_TYPE_RINGBUF:
	case BPF_MAP_TYPE_USER_RINGBUF:
		return getpagesize();
	case BPF_MAP_TYPE_CPUMAP:
		return 1;
	default:
		return 1024;
	}
}

static bool holds_only_bytes(enum bpf_map_type type)
{
	return type == BPF_MAP_TYPE_RINGBUF || type == BPF_MAP_TYPE_USER_RINGBUF ||
	       type == BPF_MAP_TYPE_ARENA;
}

static unsigned usual_key_size(enum bpf_map_type type)
{
	bool keyless = type == BPF_MAP_TYPE_QUEUE || type == BPF_MAP_TYPE_STACK ||
		       type == BPF_MAP_TYPE_BLOOM_FILTER || holds_only_bytes(type);

	return keyless ? 0 : type == BPF_MAP_TYPE_LPM_TRIE ? 2 * sizeof(__u32) : sizeof(__u32);
}

static unsigned usual_value_size(enum bpf_map_type type)
{
	switch (type) {
	case BPF_MAP_TYPE_STACK_TRACE:
		return STACK_TRACE_SIZE;
	case BPF_MAP_TYPE_ARRAY:
	case BPF_MAP_TYPE_HASH:
	case BPF_MAP_TYPE_LRU_HASH:
	case BPF_MAP_TYPE_LRU_PERCPU_HASH:
	case BPF_MAP_TYPE_PERCPU_ARRAY:
	case BPF_MAP_TYPE_PERCPU_HASH:
		return sizeof(__u64);
	default: // most of the others hold file descriptors
		return holds_only_bytes(type) ? 0 : sizeof(__u32);
	}
}

static const struct size {
	const char *name;
	__u32 (*get)(const struct bpf_map *);
	int (*set)(struct bpf_map *, __u32);
	unsigned (*usual)(enum bpf_map_type);
} sizes[] = {
	{"max_entries", bpf_map__max_entries, bpf_map__set_max_entries, usual_entries},
	{"key_size", bpf_map__key_size, bpf_map__set_key_size, usual_key_size},
	{"value_size", bpf_map__value_size, bpf_map__set_value_size, usual_value_size},
	{0},
};

const char *maps_set_size(struct bpf_object *object, const char *assignment)
{
	const char *value = strchr(assignment, '=') + 1, *field = strrchr(assignment, '.') + 1;
	char *name = strndup(assignment, field - 1 - assignment);
	struct bpf_map *map = bpf_object__find_map_by_name(object, name);

	free(name);
	for (const struct size *size = sizes; map && size->name; size++)
		if (strncmp(field, size->name, strlen(size->name)) == 0)
			return size->set(map, strtoul(value, NULL, 0)) ? "libbpf refuses it" : NULL;
	return "there is no such map";
}

static void guess_sizes(struct bpf_map *map, void (*note)(const char *, const char *, unsigned))
{
	for (const struct size *size = sizes; size->name; size++) {
		unsigned usual = size->usual(bpf_map__type(map));

		if (usual && !size->get(map) && size->set(map, usual) == 0)
			note(bpf_map__name(map), size->name, usual);
	}
}

void maps_guess_sizes(struct bpf_object *object,
		      void (*note)(const char *map, const char *field, unsigned value))
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object)
	{
		if (!bpf_map__autocreate(map) || bpf_map__is_internal(map))
			continue;
		guess_sizes(map, note);
		if (bpf_map__inner_map(map))
			guess_sizes(bpf_map__inner_map(map), note);
	}
}
