#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define EMPTY_PROGRAM(section, name)                                                               \
	SEC(section) int name(void *context __attribute__((unused)))                               \
	{                                                                                          \
		return 0;                                                                          \
	}

// No verifier lets a program read a packet whose length it has not checked.
#define FIRST_BYTE(packet) (*(unsigned char *)(long)(packet)->data)

char LICENSE[] SEC("license") = "Dual MIT/GPL";
