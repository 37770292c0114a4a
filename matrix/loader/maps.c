#include "maps.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	ENTRIES,
	KEY_SIZE,
	VALUE_SIZE,
	SIZE_COUNT,
};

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
	[ENTRIES] = {"max_entries", bpf_map__max_entries, bpf_map__set_max_entries, usual_entries},
	[KEY_SIZE] = {"key_size", bpf_map__key_size, bpf_map__set_key_size, usual_key_size},
	[VALUE_SIZE] = {"value_size", bpf_map__value_size, bpf_map__set_value_size,
			usual_value_size},
	{0},
};

static bool holds_maps(const struct bpf_map *map)
{
	return bpf_map__type(map) == BPF_MAP_TYPE_ARRAY_OF_MAPS ||
	       bpf_map__type(map) == BPF_MAP_TYPE_HASH_OF_MAPS;
}

const char *maps_set_size(struct bpf_object *object, const char *assignment)
{
	const char *value = strchr(assignment, '=') + 1, *field = strrchr(assignment, '.') + 1;
	char *name = strndup(assignment, field - 1 - assignment);
	char *inner = strstr(name, ".inner");
	bool is_inner = inner;

	if (inner)
		*inner = '\0';
	struct bpf_map *map = bpf_object__find_map_by_name(object, name);

	free(name);
	if (map && is_inner)
		return holds_maps(map) ? NULL : "it is not a map of maps";
	for (const struct size *size = sizes; map && size->name; size++)
		if (strncmp(field, size->name, strlen(size->name)) == 0)
			return size->set(map, strtoul(value, NULL, 0)) ? "libbpf refuses it" : NULL;
	return "there is no such map";
}

static void guess_sizes(struct bpf_map *map, maps_note *note)
{
	for (const struct size *size = sizes; size->name; size++) {
		unsigned usual = size->usual(bpf_map__type(map));

		if (usual && !size->get(map) && size->set(map, usual) == 0)
			note(bpf_map__name(map), size->name, usual);
	}
}

static unsigned given_size(char **options, const char *map, const char *field)
{
	char start[NAME_MAX * 2];
	size_t length = snprintf(start, sizeof(start), "%s.%s=", map, field);

	for (; options[0] && options[1]; options += 2)
		if (strcmp(options[0], "size") == 0 && strncmp(options[1], start, length) == 0)
			return strtoul(options[1] + length, NULL, 0);
	return 0;
}

// As libbpf does, it tries with the types first, which a lock or a timer in the value needs.
static int create_like(const struct bpf_object *object, const struct bpf_map *model,
		       enum bpf_map_type type, const unsigned size[SIZE_COUNT])
{
	LIBBPF_OPTS(bpf_map_create_opts, plain, .map_flags = model ? bpf_map__map_flags(model) : 0);
	struct bpf_map_create_opts typed = plain;
	__u32 length = 0;
	int fd = -1;

	if (model && bpf_map__btf_value_type_id(model)) {
		const void *types = btf__raw_data(bpf_object__btf(object), &length);

		typed.btf_fd = bpf_btf_load(types, length, NULL);
		typed.btf_key_type_id = bpf_map__btf_key_type_id(model);
		typed.btf_value_type_id = bpf_map__btf_value_type_id(model);
		fd = bpf_map_create(type, NULL, size[KEY_SIZE], size[VALUE_SIZE], size[ENTRIES],
				    &typed);
	}
	if (fd < 0)
		fd = bpf_map_create(type, NULL, size[KEY_SIZE], size[VALUE_SIZE], size[ENTRIES],
				    &plain);
	return fd;
}

// libbpf's setters crash on an inner map, so one with other sizes is made here to stand for it.
static void size_inner_map(const struct bpf_object *object, struct bpf_map *outer, char **options,
			   maps_note *note)
{
	const struct bpf_map *inner = bpf_map__inner_map(outer);
	enum bpf_map_type type = inner ? bpf_map__type(inner) : BPF_MAP_TYPE_HASH;
	unsigned chosen[SIZE_COUNT];
	bool changed = false;
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "%s.inner", bpf_map__name(outer));
	for (int i = 0; i < SIZE_COUNT; i++) {
		unsigned own = inner ? sizes[i].get(inner) : 0;

		chosen[i] = given_size(options, name, sizes[i].name) ?: own;
		if (!chosen[i] && sizes[i].usual(type)) {
			chosen[i] = sizes[i].usual(type);
			note(name, sizes[i].name, chosen[i]);
		}
		changed |= chosen[i] != own;
	}
	if (changed)
		bpf_map__set_inner_map_fd(outer, create_like(object, inner, type, chosen));
}

void maps_guess_sizes(struct bpf_object *object, char **options, maps_note *note)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object)
	{
		if (!bpf_map__autocreate(map) || bpf_map__is_internal(map))
			continue;
		guess_sizes(map, note);
		if (holds_maps(map))
			size_inner_map(object, map, options, note);
	}
}

void maps_find_wrong_size(const struct bpf_object *object, maps_note *note)
{
	const struct bpf_map *map;

	bpf_object__for_each_map(map, object)
	{
		enum bpf_map_type type = bpf_map__type(map);
		bool is_fixed = holds_only_bytes(type) || type == BPF_MAP_TYPE_PERF_EVENT_ARRAY;

		if (is_fixed && bpf_map__autocreate(map) &&
		    bpf_map__value_size(map) != usual_value_size(type)) {
			note(bpf_map__name(map), "value_size", usual_value_size(type));
			return;
		}
	}
}
