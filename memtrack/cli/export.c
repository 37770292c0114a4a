#include <errno.h>
#include <getopt.h>

#include "cli/commands.h"
#include "util/log.h"
#include "views/jsonl.h"

int export_command(int argc, char **argv)
{
	static const struct option options[] = {{"format", required_argument, NULL, 'f'}, {0}};
	const char *format = "", *output = NULL;

	for (int option; (option = getopt_long(argc, argv, "o:", options, NULL)) != -1;) {
		if (option == '?')
			return EXIT_BAD_INPUT;
		*(option == 'f' ? &format : &output) = optarg;
	}
	if (optind + 1 != argc || strcmp(format, "jsonl") != 0) {
		log_error("usage: memtrack export FILE --format jsonl [-o FILE]");
		return EXIT_BAD_INPUT;
	}

	struct trace_reader *reader = trace_reader_open(argv[optind]);

	if (!reader)
		return EXIT_BAD_INPUT;

	FILE *out = output ? fopen(output, "we") : stdout;

	if (out)
		jsonl_write(out, reader);
	trace_reader_free(reader);
	if (out && !fclose(out))
		return EXIT_SUCCESS;
	log_error("cannot write the output: %s", strerror(errno));
	return EXIT_BAD_INPUT;
}
