#include "sources/uprobes/kernel_types.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "util/map.h"
#include "util/vec.h"

enum {
	HEAD_WORDS = sizeof(struct btf_type) / sizeof(uint32_t),
	PREFETCH_WORDS = 512,
	KIND_ENUM64 = 19 // newer than some hosts' headers
};

struct excerpt {
	const char *kernel_strings;
	VEC(const struct btf_type *) kernel_types; // by id
	VEC(uint32_t) named;                       // the ids of those that can be relocated
	struct map new_ids;
	VEC(uint32_t) words;
	VEC(char) strings;
};

// How many words follow a type's head, or -1 for a kind from the future.
static long tail_words(const struct btf_type *type)
{
	switch (btf_kind(type)) {
	case BTF_KIND_INT:
	case BTF_KIND_VAR:
	case BTF_KIND_DECL_TAG:
		return 1;
	case BTF_KIND_ARRAY:
		return 3;
	case BTF_KIND_ENUM:
	case BTF_KIND_FUNC_PROTO:
		return 2L * btf_vlen(type);
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
	case BTF_KIND_DATASEC:
	case KIND_ENUM64:
		return 3L * btf_vlen(type);
	default:
		return btf_kind(type) < KIND_ENUM64 ? 0 : -1;
	}
}

static bool can_be_relocated(const struct btf_type *type)
{
	return type->name_off &&
	       (btf_is_composite(type) || btf_is_enum(type) || btf_kind(type) == KIND_ENUM64);
}

static bool index_types(struct excerpt *excerpt, const uint32_t *at, const uint32_t *end)
{
	vec_push(&excerpt->kernel_types, NULL);
	while (end - at >= HEAD_WORDS) {
		const struct btf_type *type = (const struct btf_type *)at;
		long tail = tail_words(type);

		if (tail < 0 || tail > end - at - HEAD_WORDS)
			return false;
		// Nothing here is in a cache, and waiting for memory is most of the work.
		prefetch(at + PREFETCH_WORDS);
		if (can_be_relocated(type)) {
			prefetch(excerpt->kernel_strings + type->name_off);
			vec_push(&excerpt->named, (uint32_t)excerpt->kernel_types.count);
		}
		vec_push(&excerpt->kernel_types, type);
		at += HEAD_WORDS + tail;
	}
	return at == end;
}

static uint32_t copy_name(struct excerpt *excerpt, uint32_t offset)
{
	const char *name = excerpt->kernel_strings + offset;
	size_t start = excerpt->strings.count;

	if (!*name)
		return 0;
	do
		vec_push(&excerpt->strings, *name);
	while (*name++);
	return (uint32_t)start;
}

// Returns the copy's id. Only pointers could lead round in a circle.
static uint32_t copy_type(struct excerpt *excerpt, uint32_t id)
{
	if (!id || id >= excerpt->kernel_types.count)
		return 0;
	if (map_find(&excerpt->new_ids, id))
		return (uint32_t)map_find(&excerpt->new_ids, id)->value;

	const struct btf_type *original = excerpt->kernel_types.items[id];

	if (btf_is_mod(original) || btf_is_typedef(original))
		return copy_type(excerpt, original->type);

	size_t count = HEAD_WORDS + (size_t)tail_words(original);
	AUTO_FREE uint32_t *words = xcalloc(count, sizeof(*words));
	struct btf_type *type = memcpy(words, original, count * sizeof(*words));
	size_t entry_words = btf_is_enum(type) ? 2 : 3;

	type->name_off = copy_name(excerpt, type->name_off);
	if (btf_is_ptr(type)) {
		type->type = 0;
	} else if (btf_is_array(type)) {
		btf_array(type)->type = copy_type(excerpt, btf_array(type)->type);
		btf_array(type)->index_type = copy_type(excerpt, btf_array(type)->index_type);
	} else if (!btf_is_int(type)) {
		// Members and enumerators all start with their name.
		for (size_t i = HEAD_WORDS; i < count; i += entry_words)
			words[i] = copy_name(excerpt, words[i]);
		for (size_t i = 0; btf_is_composite(type) && i < btf_vlen(type); i++)
			btf_members(type)[i].type = copy_type(excerpt, btf_members(type)[i].type);
	}
	for (size_t i = 0; i < count; i++)
		vec_push(&excerpt->words, words[i]);

	uint32_t new_id = (uint32_t)excerpt->new_ids.count + 1;

	map_slot(&excerpt->new_ids, id)->value = new_id;
	return new_id;
}

// Up to a flavour's "___". A collision only makes the excerpt longer.
static uint64_t name_hash(const char *name)
{
	uint64_t hash = 0;

	for (; *name && !(name[0] == '_' && name[1] == '_' && name[2] == '_'); name++)
		hash = hash * 131 + (uint8_t)*name;
	return hash ?: 1;
}

static void copy_wanted(struct excerpt *excerpt, const struct btf *wanted)
{
	struct map names = {0};

	for (uint32_t id = 1; id < btf__type_cnt(wanted); id++) {
		const struct btf_type *type = btf__type_by_id(wanted, id);

		if (can_be_relocated(type))
			map_slot(&names, name_hash(btf__name_by_offset(wanted, type->name_off)));
	}
	vec_for_each (id, &excerpt->named)
		if (map_find(&names, name_hash(excerpt->kernel_strings +
					       excerpt->kernel_types.items[*id]->name_off)))
			copy_type(excerpt, *id);
	map_free(&names);
}

static int write_excerpt(const struct excerpt *excerpt)
{
	uint32_t types_size = (uint32_t)(excerpt->words.count * sizeof(uint32_t));
	const struct btf_header header = {BTF_MAGIC,
					  BTF_VERSION,
					  .hdr_len = sizeof(header),
					  .type_len = types_size,
					  .str_off = types_size,
					  .str_len = (uint32_t)excerpt->strings.count};
	size_t size = sizeof(header) + types_size + header.str_len;
	AUTO_CLOSE int file = memfd_create("kernel-types", MFD_CLOEXEC);
	const struct iovec parts[] = {{(void *)&header, sizeof(header)},
				      {excerpt->words.items, types_size},
				      {excerpt->strings.items, header.str_len}};
	struct rlimit limit;

	// Even a file in memory counts against `ulimit -f`.
	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < size ||
	    writev(file, parts, ARRAY_SIZE(parts)) != (ssize_t)size)
		return -1;
	return TAKE_FD(file);
}

int kernel_types_excerpt(const void *kernel, size_t size, const struct btf *wanted)
{
	const struct btf_header *header = kernel;

	if (size < sizeof(*header) || header->magic != BTF_MAGIC ||
	    header->version != BTF_VERSION ||
	    (uint64_t)header->hdr_len + header->type_off + header->type_len > size ||
	    (uint64_t)header->hdr_len + header->str_off + header->str_len > size)
		return -1;

	const char *body = (const char *)kernel + header->hdr_len;
	const uint32_t *types = (const uint32_t *)(body + header->type_off);
	struct excerpt excerpt = {.kernel_strings = body + header->str_off};
	int file = -1;

	vec_push(&excerpt.strings, '\0');
	if (index_types(&excerpt, types, types + header->type_len / sizeof(*types))) {
		copy_wanted(&excerpt, wanted);
		file = write_excerpt(&excerpt);
	}
	vec_free(&excerpt.kernel_types);
	vec_free(&excerpt.named);
	map_free(&excerpt.new_ids);
	vec_free(&excerpt.words);
	vec_free(&excerpt.strings);
	return file;
}

int kernel_types_open(const struct btf *wanted)
{
	AUTO_CLOSE int file = open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC);
	struct stat status;

	if (file < 0 || fstat(file, &status))
		return -1;

	size_t size = (size_t)status.st_size, have = 0;
	// It can be mapped from Linux 6.16 on.
	void *mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);

	if (mapped != MAP_FAILED) {
		int excerpt = kernel_types_excerpt(mapped, size, wanted);

		munmap(mapped, size);
		return excerpt;
	}

	AUTO_FREE char *copy = xmalloc(size);

	for (ssize_t got; have < size && (got = read(file, copy + have, size - have)) > 0;)
		have += (size_t)got;
	return kernel_types_excerpt(copy, have, wanted);
}
