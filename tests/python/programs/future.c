// Has what memtrack knows a Python by, and says that it is 3.99.
#include <stdlib.h>

const unsigned long Py_Version = 0x036300f0;

int Py_IsInitialized(void)
{
	return 1;
}

int main(void)
{
	free(malloc(1));
	return 0;
}
