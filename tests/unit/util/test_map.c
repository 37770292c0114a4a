#include "seeded.h"
#include "unit.h"
#include "util/map.h"

static void agrees_with_an_array(MAYBE_UNUSED void **state)
{
	enum {
		KEYS = 300,
		STEPS = 200000
	};
	uint64_t model[KEYS] = {0}, seed = 1;
	struct map map = {0};
	size_t count = 0;

	for (uint64_t step = 1; step <= STEPS; step++) {
		uint32_t index = seeded_below(&seed, KEYS);
		uint64_t key = (index + 1ULL) << (index % 3 * 20),
			 value = seeded_below(&seed, 2) * step;
		const struct map_slot *slot = map_find(&map, key);

		assert_int_equal(slot ? slot->value : 0, model[index]);
		if (value)
			map_slot(&map, key)->value = value;
		else
			map_remove(&map, key);
		count += (size_t)!!value - !!TAKE(model[index], value);
		assert_int_equal(map.count, count);
	}
	map_free(&map);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_an_array),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
