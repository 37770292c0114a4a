#include <string.h>
#include <sys/mman.h>

#include "binary/symbols/jit_names.h"
#include "binary/symbols/names.h"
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

static void gives_parameters_for_cpp_alone(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *name = name_with_parameters("_ZNK2ns3Box4growEi.cold");

	assert_string_equal(name, "ns::Box::grow(int) const");
	assert_null(name_with_parameters("grow"));
	assert_null(name_with_parameters("_ZN4core3ptr13drop_in_place17h0123456789abcdefE"));
}

static char *repeated(const char *start, const char *middle, int times, const char *end)
{
	char *text = xmalloc(strlen(start) + strlen(middle) * times + strlen(end) + 1);
	char *at = stpcpy(text, start);

	while (times--)
		at = stpcpy(at, middle);
	stpcpy(at, end);
	return text;
}

static void demangles_long_names(MAYBE_UNUSED void **state)
{
	AUTO_FREE char *symbol = repeated("_ZN3BoxI", "Li7E", 400, "E4growEv");
	AUTO_FREE char *expected = repeated("Box<", "7, ", 399, "7>::grow");
	AUTO_FREE char *name = name_for_people(symbol);

	assert_string_equal(name, expected);

	AUTO_FREE char *wide_symbol = repeated("_ZN3BoxI", "12SomeLongName", 400, "ElsEv");
	AUTO_FREE char *outline = name_for_people(wide_symbol);

	assert_string_equal(outline, "Box<...>::operator<<");

	// Too deep to print, which must not overflow the stack.
	AUTO_FREE char *deep_symbol = repeated("_Z1fI", "P", 65000, "iEvv");
	AUTO_FREE char *unchanged = name_for_people(deep_symbol);

	assert_string_equal(unchanged, deep_symbol);
}

// build<P<P<...>, P<...> > >, where each level has the one below it twice.
static void stops_a_name_that_doubles(MAYBE_UNUSED void **state)
{
	static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
	char *symbol = repeated("_Z5buildI1PI", "S0_I", 33, "iiE");

	for (int level = 1; level <= 33; level++) {
		AUTO_FREE char *inner = symbol;

		symbol = xasprintf("%sS%c_E%s", inner, digits[level], level == 33 ? "Evv" : "");
	}

	AUTO_FREE char *name = name_for_people(symbol);

	free(symbol);
	assert_string_equal(name, "build<...>");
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
		cmocka_unit_test(gives_parameters_for_cpp_alone),
		cmocka_unit_test(demangles_long_names),
		cmocka_unit_test(stops_a_name_that_doubles),
		cmocka_unit_test(follows_a_growing_perf_map),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
