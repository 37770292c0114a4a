#include "globals.h"

#include <bpf/btf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

// A variable, or a part of one.
struct place {
	char *bytes;
	const struct btf_type *type;
};

static const struct btf_type *plain_type(const struct btf *btf, __u32 id)
{
	return btf__type_by_id(btf, btf__resolve_type(btf, id));
}

// Takes the name from the start of *path if it is there.
static bool take_name(const char **path, const struct btf *btf, __u32 name_offset)
{
	const char *name = btf__name_by_offset(btf, name_offset);
	size_t length = strcspn(*path, ".[=");

	if (strlen(name) != length || strncmp(name, *path, length) != 0)
		return false;
	*path += length;
	return true;
}

static bool find_variable(struct bpf_object *object, const char **path, struct place *place)
{
	const struct btf *btf = bpf_object__btf(object);

	for (__u32 id = 1; btf && id < btf__type_cnt(btf); id++) {
		const struct btf_type *section = btf__type_by_id(btf, id);

		for (int i = 0; btf_is_datasec(section) && i < btf_vlen(section); i++) {
			const struct btf_var_secinfo *entry = btf_var_secinfos(section) + i;
			const struct btf_type *variable = btf__type_by_id(btf, entry->type);
			const char *name = btf__name_by_offset(btf, section->name_off);
			size_t size = 0;

			if (!take_name(path, btf, variable->name_off))
				continue;
			struct bpf_map *map = bpf_object__find_map_by_name(object, name);
			char *bytes = map ? (char *)bpf_map__initial_value(map, &size) : NULL;

			if (!bytes || (size_t)entry->offset + entry->size > size)
				return false;
			*place = (struct place){bytes + entry->offset,
						plain_type(btf, variable->type)};
			return true;
		}
	}
	return false;
}

static bool enter_member(const struct btf *btf, const char **path, struct place *place)
{
	const struct btf_type *type = place->type;

	for (int i = 0; btf_is_composite(type) && i < btf_vlen(type); i++) {
		const struct btf_member *member = btf_members(type) + i;
		struct place inside = {place->bytes + btf_member_bit_offset(type, i) / 8,
				       plain_type(btf, member->type)};

		if (btf_member_bitfield_size(type, i))
			continue;
		// The members of an anonymous struct or union count as its parent's.
		if (member->name_off ? take_name(path, btf, member->name_off)
				     : enter_member(btf, path, &inside)) {
			*place = inside;
			return true;
		}
	}
	return false;
}

static bool enter_element(const struct btf *btf, const char **path, struct place *place)
{
	char *end;
	unsigned long index = strtoul(*path, &end, 10);

	if (!btf_is_array(place->type) || *end != ']' || index >= btf_array(place->type)->nelems)
		return false;
	*path = end + 1;
	place->bytes += index * btf__resolve_size(btf, btf_array(place->type)->type);
	place->type = plain_type(btf, btf_array(place->type)->type);
	return true;
}

static const char *store(struct place place, const char *text)
{
	size_t size = place.type->size;
	bool negative = *text == '-';

	if (!(btf_is_int(place.type) || btf_is_any_enum(place.type)) || size > sizeof(__u64))
		return "it is not a number; name a member or an element";
	errno = 0;
	__u64 value = negative ? (__u64)strtoll(text, NULL, 0) : strtoull(text, NULL, 0);

	if (errno || (size < sizeof(value) && (negative ? ~value << 1 : value) >> (8 * size)))
		return "the value does not fit";
	memcpy(place.bytes, &value, size); // both architectures are little-endian
	return NULL;
}

const char *global_assign(struct bpf_object *object, const char *assignment)
{
	const struct btf *btf = bpf_object__btf(object);
	const char *path = assignment;
	struct place place;

	if (!find_variable(object, &path, &place))
		return "the object's BTF has no such variable; compile it with -g";
	for (char separator; (separator = *path++) != '=';) {
		if (separator == '.' && !enter_member(btf, &path, &place))
			return "there is no such member, or it is a bit field";
		if (separator != '.' && (separator != '[' || !enter_element(btf, &path, &place)))
			return "there is no such element";
	}
	return store(place, path);
}
