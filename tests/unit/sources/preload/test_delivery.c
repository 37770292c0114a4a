#include "sources/preload/library.h"
#include "sources/preload/library/clock.c" // NOLINT(bugprone-suspicious-include): it is in no archive
#include "sources/preload/library/delivery.c" // NOLINT(bugprone-suspicious-include)
#include "unit.h"

enum {
	CAPACITY = 1024,
	LENGTH = 40,
	MESSAGES = 2000
};

static _Alignas(8) uint8_t bytes[CAPACITY];
static struct ring ring;

static void start(bool never_block)
{
	settings.never_block = never_block;
	test_control = (struct control){0};
	mailbox->doorbell = 0;
	test_losses[LOSS_FULL_RING] = 0;
	ring = (struct ring){.bytes = bytes,
			     .capacity = CAPACITY,
			     .alarm_level = never_block ? CAPACITY / 2 : CAPACITY,
			     .may_grow = true};
}

static bool send_number(uint64_t number)
{
	struct message *message = message_begin(&ring, MESSAGE_ALLOC, LENGTH);

	if (message) {
		message->address = number;
		message_send(&ring, message);
	}
	return message;
}

// Returns how many came in their order.
static void *read_all(MAYBE_UNUSED void *unused)
{
	uintptr_t in_order = 0;

	for (uint64_t seen = 0, tail = 0; seen < MESSAGES; sched_yield()) {
		while (tail != LOAD(ring.head)) {
			const struct message *message = (const void *)(bytes + tail % CAPACITY);

			if (message->kind != MESSAGE_PADDING)
				in_order += message->address == seen++;
			tail += message->length;
		}
		STORE(ring.tail, tail);
		SYSTEM(SYS_futex, &ring.tail, FUTEX_WAKE, 1);
	}
	return (void *)in_order;
}

static void a_waiting_thread_loses_nothing(MAYBE_UNUSED void **state)
{
	pthread_t reader;
	void *in_order;

	start(false);
	assert_int_equal(pthread_create(&reader, NULL, read_all, NULL), 0);
	for (uint64_t i = 0; i < MESSAGES; i++)
		assert_true(send_number(i));
	pthread_join(reader, &in_order);
	assert_int_equal((uintptr_t)in_order, MESSAGES);
}

static void a_thread_that_may_not_wait_counts_each_drop(MAYBE_UNUSED void **state)
{
	int sent = 0;

	start(true);
	for (uint64_t i = 0; i < MESSAGES; i++)
		sent += send_number(i);
	assert_int_equal(sent, CAPACITY / LENGTH);
	assert_int_equal(test_losses[LOSS_FULL_RING], MESSAGES - sent);
	assert_true(ring.is_crowded && mailbox->doorbell);
}

static void a_stalled_recorder_is_given_up_until_it_moves(MAYBE_UNUSED void **state)
{
	start(true);
	assert_false(message_say(&ring, MESSAGE_RULE, 0, true));
	assert_true(recorder_is_stalled());
	test_control.rounds++;
	assert_false(recorder_is_stalled());
}

static void no_thread_waits_for_a_recorder_that_has_gone(MAYBE_UNUSED void **state)
{
	start(false);
	test_control.closed = true;
	for (uint64_t i = 0; i < MESSAGES; i++)
		assert_int_equal(send_number(i), i < CAPACITY / LENGTH);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_waiting_thread_loses_nothing),
		cmocka_unit_test(a_thread_that_may_not_wait_counts_each_drop),
		cmocka_unit_test(a_stalled_recorder_is_given_up_until_it_moves),
		cmocka_unit_test(no_thread_waits_for_a_recorder_that_has_gone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
