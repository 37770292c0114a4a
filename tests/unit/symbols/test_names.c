#include <string.h>
#include <sys/mman.h>

#include "symbols/jit_names.h"
#include "symbols/names.h"
#include "unit.h"

static void makes_symbols_readable(MAYBE_UNUSED void **state)
{
	static const char *const cases[][2] = {
		{"parse.constprop.0.isra.0", "parse"},
		{"parse.cold", "parse"},
		{"fopen@@GLIBC_2.2.5", "fopen"},
		{"_ZN2ns3Box4growEi.part.0", "ns::Box::grow"},
		{"_ZN4core3ptr13drop_in_place17h0123456789abcdefE", "core::ptr::drop_in_place"},
		{"_RNvCs1234_5crate4grow", "crate::grow"},
		{"_Znonsense", "_Znonsense"},
		{"i", "i"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *name = name_for_people(cases[i][0]);

		assert_string_equal(name, cases[i][1]);
	}
}

static const char *name_after(struct jit_names *names, int fd, const char *text, uint64_t address)
{
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	jit_names_update(names);

	const struct jit_symbol *symbol = jit_names_find(names, address);

	return symbol ? symbol->name : "none";
}

static void follows_a_growing_perf_map(MAYBE_UNUSED void **state)
{
	struct jit_names *names = jit_names_new();
	AUTO_CLOSE int fd = memfd_create("map", 0);

	jit_names_add_file(names, JIT_PERF_MAP, dup(fd));
	assert_string_equal(name_after(names, fd, "junk\n1ff0 20 JS:old one", 0x2000), "none");
	assert_string_equal(name_after(names, fd, "\n", 0x200f), "JS:old one");
	assert_string_equal(name_after(names, fd, "", 0x2010), "none");
	assert_string_equal(name_after(names, fd, "0x2000 0x8 new\r\n", 0x2000), "new");
	assert_string_equal(name_after(names, fd, "0 ffffffffffffffff all\n", 0x1ff0),
			    "JS:old one");
	jit_names_free(names);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(makes_symbols_readable),
		cmocka_unit_test(follows_a_growing_perf_map),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
