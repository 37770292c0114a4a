#include "binary/allocators/entry_points.h"
#include "unit.h"

static const struct entry_point *found(const char *symbol)
{
	int index = entry_point_find(symbol);

	assert_true(index >= 0);
	return entry_point_at((size_t)index);
}

static void reads_shapes(MAYBE_UNUSED void **state)
{
	struct shape shape;

	assert_null(shape_parse(" Alloc ( out, _ ,SIZE ) ", &shape));
	assert_int_equal(shape.kind, SHAPE_ALLOC);
	assert_memory_equal(shape.arguments,
			    ((uint8_t[]){2, NO_ARGUMENT, NO_ARGUMENT, 0, NO_ARGUMENT, NO_ARGUMENT}),
			    ROLE_TOTAL);
}

static void refuses_bad_shapes(MAYBE_UNUSED void **state)
{
	static const char *const shapes[] = {
		"",
		"alloc",
		"alloc(",
		"alloc()",
		"alloc(size",
		"alloc(size,)",
		"alloc(size size)",
		"alloc(size,size)",
		"alloc(ptr,size)",
		"alloc(bytes)",
		"free(size)",
		"clear()",
		"clear(ptr)",
		"realloc(size)",
		"take(size)",
		"alloc(size)x",
		"alloc(_,_,_,_,_,_,size)",
	};
	struct shape shape;

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++)
		assert_non_null(shape_parse(shapes[i], &shape));
}

static void knows_prefixes_and_operators(MAYBE_UNUSED void **state)
{
	assert_string_equal(found("_rjem_mallocx")->name, "mallocx");
	assert_string_equal(found("je_free")->name, "free");
	assert_string_equal(found("_ZnamSt11align_val_t")->name, "operator new[]");
	assert_string_equal(found("__alloc_token_1_calloc")->name, "calloc");
	assert_string_equal(found("__alloc_token__Znwm")->name, "operator new");
	assert_int_equal(entry_point_find("je_mi_malloc"), -1);
	assert_int_equal(entry_point_find("malloc.cold"), -1);
}

static void adds_the_users_own(MAYBE_UNUSED void **state)
{
	assert_non_null(entry_point_add("alloc(size)"));
	assert_null(entry_point_add("pool::take:alloc(_,size)"));
	assert_int_equal(found("_ZN4pool4takeEm")->shape.arguments[ROLE_SIZE], 1);
	assert_int_equal(entry_point_find("_ZN4pool4takeEm.cold"), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_shapes),
		cmocka_unit_test(refuses_bad_shapes),
		cmocka_unit_test(knows_prefixes_and_operators),
		cmocka_unit_test(adds_the_users_own),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
