#include <string.h>

#include "binary/code/decoders.h"

const cs_insn *capstone_decode(const struct code *code, uint64_t address, csh *handle)
{
	static struct {
		csh handle;
		cs_insn *result;
	} decoders[2];
	bool x86 = code->architecture == ARCH_X86_64;
	__typeof__(*decoders) *decoder = &decoders[code->architecture];

	if (!decoder->result) {
		if (cs_open(x86 ? CS_ARCH_X86 : CS_ARCH_ARM64, x86 ? CS_MODE_64 : CS_MODE_ARM,
			    &decoder->handle))
			return NULL;
		cs_option(decoder->handle, CS_OPT_DETAIL, CS_OPT_ON);
		decoder->result = cs_malloc(decoder->handle);
	}

	const uint8_t *bytes = code->bytes + (address - code->address);
	size_t size = code->size - (address - code->address);

	*handle = decoder->handle;
	if (!cs_disasm_iter(decoder->handle, &bytes, &size, &address, decoder->result))
		return NULL;
	return decoder->result;
}

bool code_decode(const struct code *code, uint64_t address, struct instruction *instruction)
{
	instruction_start(instruction, address);
	if (!code_contains(code, address, 1))
		return false;
	return code->architecture == ARCH_X86_64 ? x86_64_decode(code, instruction)
						 : arm64_decode(code, instruction);
}

bool code_skim(const struct code *code, uint64_t address, struct instruction *instruction)
{
	return (code->architecture == ARCH_X86_64 && x86_64_skim(code, address, instruction)) ||
	       code_decode(code, address, instruction);
}

uint64_t code_plt_slot(const struct code *code, uint64_t address)
{
	return code->architecture == ARCH_X86_64 ? x86_64_plt_slot(code, address)
						 : arm64_plt_slot(code, address);
}
