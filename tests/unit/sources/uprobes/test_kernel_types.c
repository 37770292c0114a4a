#include <string.h>

#include "sources/uprobes/kernel_types.h"
#include "unit.h"

static struct btf *make_kernel(void)
{
	struct btf *kernel = btf__new_empty();
	int number = btf__add_int(kernel, "int", 4, BTF_INT_SIGNED);
	int alias = btf__add_typedef(kernel, "pid_t", btf__add_const(kernel, number));
	int unwanted = btf__add_struct(kernel, "inode", 4);

	btf__add_field(kernel, "count", number, 0, 0);

	int pointer = btf__add_ptr(kernel, unwanted),
	    pair = btf__add_array(kernel, number, alias, 2);
	int inner = btf__add_union(kernel, NULL, 8);

	btf__add_field(kernel, "ids", pair, 0, 0);
	btf__add_struct(kernel, "task", 24);
	btf__add_field(kernel, "file", pointer, 0, 0);
	btf__add_field(kernel, NULL, inner, 64, 0);
	btf__add_field(kernel, "pid", alias, 128, 0);
	btf__add_enum(kernel, "flags", 4);
	btf__add_enum_value(kernel, "FIRST", 3);
	btf__add_enum_value(kernel, "SECOND", 7);
	return kernel;
}

static struct btf *make_wanted(void)
{
	struct btf *wanted = btf__new_empty();

	btf__add_struct(wanted, "task___old", 0);
	btf__add_enum(wanted, "flags", 4);
	return wanted;
}

static void keeps_the_wanted_types_and_their_parts(MAYBE_UNUSED void **state)
{
	struct btf *kernel = make_kernel(), *wanted = make_wanted();
	uint32_t size;
	const void *bytes = btf__raw_data(kernel, &size);
	AUTO_CLOSE int file = kernel_types_excerpt(bytes, size, wanted);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file);
	struct btf *excerpt = btf__parse_raw(path);

	assert_non_null(excerpt);
	assert_true(btf__find_by_name(excerpt, "inode") < 0);

	const struct btf_type *task = btf__type_by_id(excerpt, btf__find_by_name(excerpt, "task"));
	const struct btf_member *members = btf_members(task);
	const struct btf_member *ids = btf_members(btf__type_by_id(excerpt, members[1].type));
	const struct btf_enum *flags =
		btf_enum(btf__type_by_id(excerpt, btf__find_by_name(excerpt, "flags")));

	assert_int_equal(task->size, 24);
	assert_true(btf_is_ptr(btf__type_by_id(excerpt, members[0].type)));
	assert_string_equal(btf__name_by_offset(excerpt, ids->name_off), "ids");
	assert_int_equal(btf__resolve_size(excerpt, ids->type), 8);
	assert_string_equal(btf__name_by_offset(excerpt, members[2].name_off), "pid");
	assert_int_equal(members[2].offset, 128);
	assert_true(btf_is_int(btf__type_by_id(excerpt, members[2].type)));
	assert_string_equal(btf__name_by_offset(excerpt, flags[1].name_off), "SECOND");
	assert_int_equal(flags[1].val, 7);
	btf__free(excerpt);
	btf__free(wanted);
	btf__free(kernel);
}

static void declines_what_it_does_not_know(MAYBE_UNUSED void **state)
{
	struct btf *kernel = make_kernel(), *wanted = make_wanted();
	uint32_t size;
	const void *bytes = btf__raw_data(kernel, &size);
	AUTO_FREE struct btf_header *copy = memcpy(xmalloc(size), bytes, size);

	for (uint32_t prefix = 0; prefix < size; prefix++)
		assert_int_equal(kernel_types_excerpt(copy, prefix, wanted), -1);
	((struct btf_type *)((char *)copy + copy->hdr_len))->info = 31U << 24;
	assert_int_equal(kernel_types_excerpt(copy, size, wanted), -1);
	btf__free(wanted);
	btf__free(kernel);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keeps_the_wanted_types_and_their_parts),
		cmocka_unit_test(declines_what_it_does_not_know),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
