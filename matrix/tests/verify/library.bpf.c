// For needs_library.bpf.c.
int doubled(int value)
{
	return 2 * value;
}
