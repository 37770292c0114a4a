#include "process/sequel.h"

#include <string.h>
#include <sys/ptrace.h>

#include "process/registers.h"
#include "process/sleep.h"
#include "process/spare_code.h"
#include "process/tracee.h"

// The claim is kept in the program, since an earlier recording may have left a thread in a sequel.
#define CLAIMED 0x6c65757165732e6dULL

enum {
	CODE_SIZE = 88,
	ARM64_BRANCH_REACH = 1 << 27
};

struct claim {
	uint64_t mark, tid, sp;
};

struct sequel {
	struct claim claim;
	uint8_t code[CODE_SIZE];
	uint64_t done, return_address;
	uint64_t call_address, timeout_result; // after a wait
	struct system_call original;
	struct remainder_data data;
};

// A thread that was left in a sequel has gone on if it is elsewhere, and no deeper in its stack.
static bool is_in_use(pid_t tid, uint64_t sequel)
{
	struct claim claim = {0};

	proc_read_memory(tid, sequel, &claim, sizeof(claim));
	if (claim.mark != CLAIMED)
		return false;

	struct sleep owner = sleep_of((pid_t)claim.tid);

	return !proc_thread_has_ended((pid_t)claim.tid) &&
	       (owner.sp < claim.sp || owner.pc - sequel < sizeof(struct sequel));
}

static uint64_t claim_in(pid_t tid, const struct spare_code *spare, uint64_t return_address)
{
	for (uint64_t at = spare->start; at + sizeof(struct sequel) <= spare->end;
	     at += sizeof(struct sequel)) {
#ifdef __aarch64__
		if (llabs((long long)(at - return_address)) > ARM64_BRANCH_REACH - getpagesize())
			return 0;
#else
		(void)return_address;
#endif
		if (!is_in_use(tid, at)) {
			struct claim claim = {CLAIMED, (uint64_t)tid, tracee_state(tid).sp};

			return tracee_write(tid, at, &claim, sizeof(claim)) ? at : 0;
		}
	}
	return 0;
}

// The file that made the call comes first, as it cannot be unloaded meanwhile.
uint64_t sequel_claim(pid_t tid, uint64_t return_address)
{
	spare_code_list spares = spare_code_find(tid, return_address);
	uint64_t sequel = 0;

	vec_for_each (spare, &spares)
		sequel = sequel ?: claim_in(tid, spare, return_address);
	vec_free(&spares);
	return sequel;
}

uint64_t sequel_around(pid_t tid, uint64_t return_address)
{
	uint64_t sequel = return_address - SYSTEM_CALL_SIZE - offsetof(struct sequel, code);
	struct claim claim = {0};

	proc_read_memory(tid, sequel, &claim, sizeof(claim));
	return claim.mark == CLAIMED && claim.tid == (uint64_t)tid ? sequel : 0;
}

uint64_t sequel_data_address(uint64_t sequel)
{
	return sequel + offsetof(struct sequel, data);
}

struct assembler {
	struct sequel *sequel;
	size_t at; // from the start of the sequel
};

static void put(struct assembler *assembler, const void *bytes, size_t size)
{
	memcpy((uint8_t *)assembler->sequel + assembler->at, bytes, size);
	assembler->at += size;
}

static int32_t distance_to(const struct assembler *assembler, const uint64_t *field)
{
	return (int32_t)((const uint8_t *)field - (const uint8_t *)assembler->sequel) -
	       (int32_t)assembler->at;
}

#ifdef __aarch64__
static void put_word(struct assembler *assembler, uint32_t word)
{
	put(assembler, &word, sizeof(word));
}

static void put_load(struct assembler *assembler, uint32_t target, const uint64_t *field)
{
	put_word(assembler, 0x58000000 | (uint32_t)distance_to(assembler, field) / 4 << 5 | target);
}

static void put_call_registers(struct assembler *assembler)
{
	const struct system_call *original = &assembler->sequel->original;

	for (uint32_t i = 1; i < SYSTEM_CALL_ARGUMENTS; i++)
		put_load(assembler, i, &original->arguments[i]);
	put_load(assembler, 8, &original->number);
}

static void put_branch(struct assembler *assembler, uint64_t address, uint64_t target)
{
	put_word(assembler, 0x14000000 | ((target - (address + assembler->at)) >> 2 & 0x3ffffff));
}

static void assemble_wait(struct assembler *assembler, uint64_t address)
{
	const struct sequel *sequel = assembler->sequel;

	put_word(assembler, 0xd4000001);                           // svc 0
	put_word(assembler, 0x910003ff | SEQUEL_WAIT_STACK << 10); // add to sp
	put_call_registers(assembler);
	put_word(assembler, 0xb7f800a0); // tbnz x0, 63, to the last instruction
	put_word(assembler, 0xb4000060); // cbz x0, over the next two
	put_load(assembler, 0, &sequel->original.arguments[0]);
	put_branch(assembler, address, sequel->call_address);
	put_load(assembler, 0, &sequel->timeout_result);
	put_branch(assembler, address, sequel->return_address);
}

static void assemble_remainder(struct assembler *assembler, uint64_t address)
{
	const struct sequel *sequel = assembler->sequel;

	put_word(assembler, 0xd4000001); // svc 0
	if (sequel->done)
		put_word(assembler, 0x8aa0fc00); // bic x0, x0, x0, asr 63: an error adds nothing
	put_load(assembler, 1, &sequel->done);
	put_word(assembler, 0x8b010000); // add x0, x0, x1
	put_call_registers(assembler);
	put_branch(assembler, address, sequel->return_address);
}
#else
// An instruction whose last operand is a field of the sequel.
static void put_using(struct assembler *assembler, const char *opcode, const uint64_t *field)
{
	put(assembler, opcode, strlen(opcode));

	int32_t displacement = distance_to(assembler, field) - (int32_t)sizeof(displacement);

	put(assembler, &displacement, sizeof(displacement));
}

static void put_call_registers(struct assembler *assembler)
{
	// mov to rdi, rsi, rdx, r10, r8 and r9
	static const char *const loads[] = {"\x48\x8b\x3d", "\x48\x8b\x35", "\x48\x8b\x15",
					    "\x4c\x8b\x15", "\x4c\x8b\x05", "\x4c\x8b\x0d"};

	for (size_t i = 0; i < SYSTEM_CALL_ARGUMENTS; i++)
		put_using(assembler, loads[i], &assembler->sequel->original.arguments[i]);
}

static void assemble_wait(struct assembler *assembler, MAYBE_UNUSED uint64_t address)
{
	// test rax, rax; js to the last instruction; jz over the next two
	static const char choice[] = "\x48\x85\xc0\x78\x16\x74\x0d";
	static const char call[] = "\x0f\x05\x48\x81\xc4"; // syscall; add to rsp
	const struct sequel *sequel = assembler->sequel;

	put(assembler, call, strlen(call));
	put(assembler, &(uint32_t){SEQUEL_WAIT_STACK}, sizeof(uint32_t));
	put_call_registers(assembler);
	put(assembler, choice, strlen(choice));
	put_using(assembler, "\x48\x8b\x05", &sequel->original.number); // mov to rax
	put_using(assembler, "\xff\x25", &sequel->call_address);        // jmp
	put_using(assembler, "\x48\x8b\x05", &sequel->timeout_result);
	put_using(assembler, "\xff\x25", &sequel->return_address);
}

static void assemble_remainder(struct assembler *assembler, MAYBE_UNUSED uint64_t address)
{
	// syscall; test rax, rax; jns over the next; xor eax, eax: an error adds nothing
	static const char call[] = "\x0f\x05\x48\x85\xc0\x79\x02\x31\xc0";
	const struct sequel *sequel = assembler->sequel;

	put(assembler, call, sequel->done ? strlen(call) : 2);
	put_using(assembler, "\x48\x03\x05", &sequel->done); // add to rax
	put_call_registers(assembler);
	put_using(assembler, "\xff\x25", &sequel->return_address); // jmp
}
#endif

static uint64_t write_image(pid_t tid, uint64_t sequel, struct sequel *image,
			    void (*assemble)(struct assembler *assembler, uint64_t address))
{
	image->claim = (struct claim){CLAIMED, (uint64_t)tid, tracee_state(tid).sp};
	assemble(&(struct assembler){image, offsetof(struct sequel, code)}, sequel);
	return tracee_write(tid, sequel, image, sizeof(*image))
		       ? sequel + offsetof(struct sequel, code)
		       : 0;
}

uint64_t sequel_write(pid_t tid, uint64_t sequel, const struct system_call *original, uint64_t done,
		      uint64_t return_address, const struct remainder_data *data)
{
	return write_image(tid, sequel,
			   &(struct sequel){.done = done,
					    .return_address = return_address,
					    .original = *original,
					    .data = *data},
			   assemble_remainder);
}

uint64_t sequel_write_wait(pid_t tid, uint64_t sequel, const struct system_call *original,
			   uint64_t return_address, int64_t timeout_result)
{
	return write_image(tid, sequel,
			   &(struct sequel){.return_address = return_address,
					    .call_address = return_address - SYSTEM_CALL_SIZE,
					    .timeout_result = (uint64_t)timeout_result,
					    .original = *original},
			   assemble_wait);
}

void sequel_release(pid_t tid, uint64_t sequel)
{
	if (sequel)
		ptrace(PTRACE_POKETEXT, tid, sequel, 0L);
}
