#include "sources/preload/inject/seccomp.h"

#include <errno.h>
#include <linux/audit.h>
#include <string.h>

#ifdef __aarch64__
#define NATIVE_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define NATIVE_ARCHITECTURE AUDIT_ARCH_X86_64
#endif

enum {
	GET_FILTER = 0x420c
};

static uint32_t calculate(unsigned int operation, uint32_t left, uint32_t right)
{
	switch (operation) {
	case BPF_ADD:
		return left + right;
	case BPF_SUB:
		return left - right;
	case BPF_MUL:
		return left * right;
	case BPF_DIV:
		return right ? left / right : 0;
	case BPF_OR:
		return left | right;
	case BPF_AND:
		return left & right;
	case BPF_XOR:
		return left ^ right;
	case BPF_LSH:
		return left << (right & 31);
	case BPF_RSH:
		return left >> (right & 31);
	default:
		return -left;
	}
}

static uint32_t jump_distance(const struct sock_filter *jump, uint32_t left, uint32_t right)
{
	unsigned int test = BPF_OP(jump->code);
	bool holds = test == BPF_JEQ   ? left == right
		     : test == BPF_JGT ? left > right
		     : test == BPF_JGE ? left >= right
				       : left & right;

	return test == BPF_JA ? jump->k : holds ? jump->jt : jump->jf;
}

static uint32_t load(const struct sock_filter *step, const struct seccomp_data *data,
		     const uint32_t *scratch)
{
	uint32_t value = step->k;

	if (BPF_MODE(step->code) == BPF_ABS && step->k <= sizeof(*data) - sizeof(value))
		memcpy(&value, (const char *)data + step->k, sizeof(value));
	else if (BPF_MODE(step->code) == BPF_MEM)
		value = scratch[step->k % BPF_MEMWORDS];
	else if (BPF_MODE(step->code) == BPF_LEN)
		value = sizeof(*data);
	return value;
}

uint32_t seccomp_evaluate(const struct sock_filter *program, size_t length,
			  const struct seccomp_data *data)
{
	uint32_t accumulator = 0, index = 0, scratch[BPF_MEMWORDS] = {0};

	for (size_t at = 0; at < length; at++) {
		const struct sock_filter *step = &program[at];
		uint32_t operand = BPF_SRC(step->code) == BPF_X ? index : step->k;
		unsigned int kind = BPF_CLASS(step->code);

		if (kind == BPF_RET)
			return BPF_RVAL(step->code) == BPF_A ? accumulator : step->k;
		if (kind == BPF_LD || kind == BPF_LDX)
			*(kind == BPF_LD ? &accumulator : &index) = load(step, data, scratch);
		else if (kind == BPF_ST || kind == BPF_STX)
			scratch[step->k % BPF_MEMWORDS] = kind == BPF_ST ? accumulator : index;
		else if (kind == BPF_ALU)
			accumulator = calculate(BPF_OP(step->code), accumulator, operand);
		else if (kind == BPF_JMP)
			at += jump_distance(step, accumulator, operand);
		else if (BPF_MISCOP(step->code) == BPF_TAX)
			index = accumulator;
		else
			accumulator = index;
	}
	return SECCOMP_RET_KILL_PROCESS;
}

uint32_t seccomp_action_for(const struct sock_filter *program, size_t length,
			    const struct named_call *call)
{
	struct seccomp_data data = {(int)call->words[0], NATIVE_ARCHITECTURE};

	memcpy(data.args, call->words + 1, sizeof(data.args));
	return seccomp_evaluate(program, length, &data) & SECCOMP_RET_ACTION_FULL;
}

long seccomp_read_filter(pid_t tid, long index, struct sock_filter program[BPF_MAXINSNS])
{
	return ptrace((int)GET_FILTER, tid, index, program);
}

static bool is_harmless(uint32_t action)
{
	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG ||
	       action == SECCOMP_RET_ERRNO;
}

int seccomp_check(pid_t tid, const struct named_call *calls, size_t count, size_t *forbidden)
{
	static struct sock_filter program[BPF_MAXINSNS];

	for (long filter = 0;; filter++) {
		long length = seccomp_read_filter(tid, filter, program);

		if (length < 0)
			return errno == ENOENT && filter ? 0 : -EACCES;
		for (*forbidden = 0; *forbidden < count; ++*forbidden)
			if (!is_harmless(seccomp_action_for(program, (size_t)length,
							    &calls[*forbidden])))
				return -EPERM;
	}
}
