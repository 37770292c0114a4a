// Reads many large rows and keeps only a small key from each. The keys lie between the rows, so the
// pages stay resident after the rows are freed.
#include <stdlib.h>
#include <string.h>

enum {
	ROWS = 25000,
	ROW_BYTES = 4000,
};

static char *volatile rows[ROWS], *volatile keys[ROWS];

static char *read_row(void)
{
	return memset(malloc(ROW_BYTES), 'r', ROW_BYTES);
}

static char *keep_key(const char *row)
{
	return memcpy(malloc(16), row, 16);
}

int main(void)
{
	for (int i = 0; i < ROWS; i++) {
		rows[i] = read_row();
		keys[i] = keep_key(rows[i]);
	}
	for (int i = 0; i < ROWS; i++)
		free(rows[i]);
	return 0;
}
