// The per-architecture halves of instruction.h.
#pragma once

#include <capstone/capstone.h>

#include "binary/code/instruction.h"

// The result, which has details, lasts until the next call.
const cs_insn *capstone_decode(const struct code *code, uint64_t address, csh *handle);

bool x86_64_decode(const struct code *code, struct instruction *instruction);
uint64_t x86_64_plt_slot(const struct code *code, uint64_t address);
bool arm64_decode(const struct code *code, struct instruction *instruction);
uint64_t arm64_plt_slot(const struct code *code, uint64_t address);
