#include "sources/cpu/perf_record.h"

#include <asm/perf_regs.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>

#include "binary/unwind/cursor.h"

#ifdef __aarch64__
enum {
	PC = PERF_REG_ARM64_PC,
	SP = PERF_REG_ARM64_SP,
	FP = PERF_REG_ARM64_X29,
	SPARE = PERF_REG_ARM64_LR
};
#else
enum {
	PC = PERF_REG_X86_IP,
	SP = PERF_REG_X86_SP,
	FP = PERF_REG_X86_BP,
	SPARE = PERF_REG_X86_BX
};
#endif

enum {
	RECORD_ATTRIBUTES = 64, // perf's own
	// Fields of one word each, between a sample's time and its call chain.
	UNUSED_WORDS = PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
		       PERF_SAMPLE_PERIOD,
	NEEDED = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN,
	IN_THE_WAY = PERF_SAMPLE_READ | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK,
};

static uint64_t take_word(struct cfi_cursor *in)
{
	return cfi_unsigned(in, 8);
}

static pid_t take_id(struct cfi_cursor *in)
{
	return (pid_t)cfi_unsigned(in, 4);
}

static const uint8_t *take_bytes(struct cfi_cursor *in, uint64_t size)
{
	const uint8_t *bytes = in->span->bytes + in->at;

	cfi_skip(in, size);
	return bytes;
}

// A padded string, then the ids and the time that end every record but a sample.
static const char *take_name_and_time(struct cfi_cursor *in, struct perf_record *record)
{
	size_t length = strnlen((const char *)in->span->bytes + in->at, in->end - in->at);
	const char *name = (const char *)take_bytes(in, roundup(length + 1, 8));

	cfi_skip(in, 8);
	record->time_ns = take_word(in);
	return in->failed ? "" : name;
}

// The sampling events come first and are alike; the dummy event after them makes no samples.
static bool decode_attributes(struct cfi_cursor *in, struct perf_layout *layout)
{
	struct perf_event_attr attributes = {0};

	if (layout->sample_type)
		return true;
	memcpy(&attributes, in->span->bytes + in->at, MIN(sizeof(attributes), in->end - in->at));
	*layout = (struct perf_layout){attributes.sample_type, attributes.sample_regs_user};
	return (layout->sample_type & (NEEDED | IN_THE_WAY)) == NEEDED;
}

static void decode_registers(struct cfi_cursor *in, uint64_t mask, struct perf_sample *sample)
{
	uint64_t abi = take_word(in), values[64] = {0};

	for (int i = 0; abi != PERF_SAMPLE_REGS_ABI_NONE && i < 64; i++)
		if (mask >> i & 1)
			values[i] = take_word(in);
	sample->has_registers = abi == PERF_SAMPLE_REGS_ABI_64;
	sample->registers = (struct unwind_registers){
		.pc = values[PC], .sp = values[SP], .fp = values[FP], .spare = values[SPARE]};
}

static void decode_sample(struct cfi_cursor *in, const struct perf_layout *layout,
			  struct perf_record *record)
{
	struct perf_sample *sample = &record->sample;
	uint64_t type = layout->sample_type;

	cfi_skip(in, type & PERF_SAMPLE_IDENTIFIER ? 16 : 8);
	record->pid = take_id(in);
	record->tid = take_id(in);
	record->time_ns = take_word(in);
	cfi_skip(in, 8ULL * (uint64_t)__builtin_popcountll(type & UNUSED_WORDS));
	sample->chain_length = take_word(in);
	sample->chain = take_bytes(in, MIN(sample->chain_length, UINT16_MAX) * 8);
	if (type & PERF_SAMPLE_REGS_USER)
		decode_registers(in, layout->user_registers, sample);
	if (type & PERF_SAMPLE_STACK_USER) {
		uint64_t room = take_word(in);

		sample->stack = take_bytes(in, room);

		uint64_t filled = room ? take_word(in) : 0;

		sample->stack_size = MIN(room, filled);
	}
}

static bool decode_mapping(struct cfi_cursor *in, struct perf_record *record)
{
	struct proc_mapping *mapping = &record->mapping;

	record->pid = take_id(in);
	record->tid = take_id(in);
	mapping->start = take_word(in);
	mapping->end = mapping->start + take_word(in);
	mapping->offset = take_word(in);
	mapping->device = cfi_unsigned(in, 4) << 32;
	mapping->device |= cfi_unsigned(in, 4);
	mapping->inode = take_word(in);
	cfi_skip(in, 8);

	bool is_code = cfi_unsigned(in, 4) & PROT_EXEC;

	cfi_skip(in, 4);
	mapping->path = take_name_and_time(in, record);
	if (!strcmp(mapping->path, "//anon")) {
		mapping->path = "";
		mapping->offset = 0;
	}
	return is_code && mapping->start < mapping->end;
}

static void decode_task(struct cfi_cursor *in, struct perf_record *record)
{
	record->pid = take_id(in);
	record->parent_pid = take_id(in);
	record->tid = take_id(in);
	cfi_skip(in, 4);
	record->time_ns = take_word(in);
}

bool perf_record_decode(struct perf_layout *layout, const uint8_t *bytes, size_t size,
			struct perf_record *record)
{
	const struct span span = {bytes, size, 0};
	struct cfi_cursor in = {.span = &span, .end = size};
	uint64_t type = cfi_unsigned(&in, 4), misc = cfi_unsigned(&in, 2);

	cfi_skip(&in, 2);
	memset(record, 0, sizeof(*record));
	switch (type) {
	case RECORD_ATTRIBUTES:
		return decode_attributes(&in, layout);
	case PERF_RECORD_SAMPLE:
		record->kind = PERF_SAMPLE;
		record->sample.in_kernel =
			(misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER;
		decode_sample(&in, layout, record);
		return layout->sample_type && !in.failed;
	case PERF_RECORD_MMAP2:
		record->kind = decode_mapping(&in, record) ? PERF_MAPPING : PERF_OTHER;
		break;
	case PERF_RECORD_COMM:
		record->kind = misc & PERF_RECORD_MISC_COMM_EXEC ? PERF_EXEC : PERF_OTHER;
		record->pid = take_id(&in);
		record->tid = take_id(&in);
		if (record->kind == PERF_EXEC)
			record->name = take_name_and_time(&in, record);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		record->kind = type == PERF_RECORD_FORK ? PERF_FORK : PERF_EXIT;
		decode_task(&in, record);
		break;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		record->kind = type == PERF_RECORD_LOST ? PERF_LOST : PERF_LOST_TOTAL;
		cfi_skip(&in, type == PERF_RECORD_LOST ? 8 : 0);
		record->lost = take_word(&in);
		break;
	case PERF_RECORD_THROTTLE:
		record->kind = PERF_THROTTLE;
		break;
	default:
		break;
	}
	return !in.failed;
}
