#include "binary/python/text.h"

#include <string.h>

// Python keeps a byte of a file name that is not UTF-8 as a lone surrogate; it becomes that byte.
static char *put_character(char *end, uint32_t character)
{
	if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
		*end = (char)character;
		return end + 1;
	}

	int extra = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

	*end++ = (char)(0xff80 >> extra | (character >> 6 * extra & 0x3f >> extra));
	while (extra--)
		*end++ = (char)(0x80 | (character >> 6 * extra & 0x3f));
	return end;
}

char *python_text(const void *characters, size_t size, size_t width)
{
	if (!size || (width != 1 && width != 2 && width != 4))
		return NULL;

	char *text = xmalloc(size / width * 4 + 1), *end = text;

	for (size_t at = 0; at + width <= size; at += width) {
		uint32_t character = 0;

		memcpy(&character, (const char *)characters + at, width);
		end = put_character(end, character);
	}
	*end = '\0';
	return text;
}
