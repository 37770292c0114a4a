#include "sources/preload/inject/seccomp.h"
#include "unit.h"

#define LOAD_FIELD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define EVALUATE(program, ...)                                                                     \
	seccomp_evaluate(program, ARRAY_SIZE(program), &(struct seccomp_data){__VA_ARGS__})

static void numbers_and_arguments_decide(MAYBE_UNUSED void **state)
{
	const struct sock_filter program[] = {
		LOAD_FIELD(nr),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 100, 4, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 9, 0, 2),
		LOAD_FIELD(args[2]),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 4, 1, 0),
		RETURN(SECCOMP_RET_ALLOW),
		RETURN(SECCOMP_RET_TRAP),
	};

	assert_int_equal(EVALUATE(program, .nr = 99), SECCOMP_RET_ALLOW);
	assert_int_equal(EVALUATE(program, .nr = 100), SECCOMP_RET_TRAP);
	assert_int_equal(EVALUATE(program, .nr = 9, .args[2] = 3), SECCOMP_RET_ALLOW);
	assert_int_equal(EVALUATE(program, .nr = 9, .args[2] = 5), SECCOMP_RET_TRAP);
}

static void registers_and_scratch_memory_work(MAYBE_UNUSED void **state)
{
	const struct sock_filter program[] = {
		LOAD_FIELD(nr),
		BPF_STMT(BPF_ST, 3),
		BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 4),
		BPF_STMT(BPF_MISC | BPF_TAX, 0),
		BPF_STMT(BPF_LD | BPF_MEM, 3),
		BPF_STMT(BPF_ALU | BPF_OR | BPF_X, 0),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};

	assert_int_equal(EVALUATE(program, .nr = 5), 0x55);
}

static void a_program_without_an_end_kills(MAYBE_UNUSED void **state)
{
	const struct sock_filter program[] = {BPF_STMT(BPF_JMP | BPF_JA, 7)};

	assert_int_equal(EVALUATE(program, 0), SECCOMP_RET_KILL_PROCESS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_and_arguments_decide),
		cmocka_unit_test(registers_and_scratch_memory_work),
		cmocka_unit_test(a_program_without_an_end_kills),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
