// This program's own C library is rebuilt from memory, as if its file were gone.
#include <dlfcn.h>
#include <string.h>

#include "binary/symbols/module.h"
#include "record/mapped_image.h"
#include "unit.h"

static void has_the_exports_and_rules_of_the_file(MAYBE_UNUSED void **state)
{
	uint64_t function = (uint64_t)dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), bias = 0;
	AUTO_FREE char *maps = proc_read(getpid(), "maps", NULL);
	struct proc_mapping mapping = {0};

	for (char *rest = maps; function >= mapping.end;)
		assert_true(maps_next_code(&rest, &mapping));

	struct elf_file *image = mapped_image_read(getpid(), &mapping);

	assert_non_null(image);
	assert_string_equal(elf_file_soname(image), "libc.so.6");
	assert_true(elf_file_bias(image, mapping.start, mapping.end, mapping.offset, &bias));

	struct module *module =
		module_new(image, &(struct viewpoint){-1}, "gone", &(struct debug_search){0});
	struct trace_location location = module_locate(module, function - bias);
	struct unwind_rule rule = module_rule(module, function - bias, false);

	assert_string_equal(location.frames[location.frame_count - 1].function,
			    "gnu_get_libc_version");
	assert_true(rule.kind == RULE_FRAME && !rule.guessed);
	module_free(module);

	mapping.inode++;
	assert_null(mapped_image_read(getpid(), &mapping));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(has_the_exports_and_rules_of_the_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
