// It is linked with library.bpf.c.
#include "common.h"

extern int doubled(int value);

SEC("xdp")
int linked(struct xdp_md *packet __attribute__((unused)))
{
	return doubled(1);
}
