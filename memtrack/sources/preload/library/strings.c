// The library's own string functions. libc's may be wrapped, and use vector registers.
#include <stddef.h>

#define OWN(name) __asm__(#name) __attribute__((visibility("hidden"), used))

size_t own_strlen(const char *text) OWN(strlen);
int own_strncmp(const char *left, const char *right, size_t most) OWN(strncmp);
int own_strcmp(const char *left, const char *right) OWN(strcmp);
int own_memcmp(const void *left, const void *right, size_t size) OWN(memcmp);
void *own_memcpy(void *to, const void *from, size_t size) OWN(memcpy);
void *own_memset(void *to, int byte, size_t size) OWN(memset);
char *own_stpcpy(char *to, const char *from) OWN(stpcpy);
char *own_strcpy(char *to, const char *from) OWN(strcpy);

// Keeps the compiler from turning a loop into a call of the function that it is in.
#define OPAQUE(variable) __asm__("" : "+r"(variable))

size_t own_strlen(const char *text)
{
	size_t length = 0;

	for (; text[length]; length++)
		OPAQUE(length);
	return length;
}

int own_strncmp(const char *left, const char *right, size_t most)
{
	for (size_t i = 0; i < most; i++)
		if (left[i] != right[i] || !left[i])
			return (unsigned char)left[i] - (unsigned char)right[i];
	return 0;
}

int own_strcmp(const char *left, const char *right)
{
	return own_strncmp(left, right, (size_t)-1);
}

int own_memcmp(const void *left, const void *right, size_t size)
{
	const unsigned char *a = left, *b = right;

	for (size_t i = 0; i < size; i++)
		if (a[i] != b[i])
			return a[i] - b[i];
	return 0;
}

void *own_memcpy(void *to, const void *from, size_t size)
{
	size_t i = 0;

	for (; i + 8 <= size; i += 8) {
		__builtin_memcpy((char *)to + i, (const char *)from + i, 8);
		OPAQUE(i);
	}
	for (; i < size; i++) {
		((char *)to)[i] = ((const char *)from)[i];
		OPAQUE(i);
	}
	return to;
}

void *own_memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		((char *)to)[i] = (char)byte;
		OPAQUE(i);
	}
	return to;
}

char *own_stpcpy(char *to, const char *from)
{
	size_t length = own_strlen(from);

	return (char *)own_memcpy(to, from, length + 1) + length;
}

char *own_strcpy(char *to, const char *from)
{
	own_stpcpy(to, from);
	return to;
}
