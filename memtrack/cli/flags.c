#include "cli/flags.h"

#include <getopt.h>
#include <string.h>

#include "cli/commands.h"
#include "util/log.h"
#include "util/quantity.h"

enum {
	MAX_FLAGS = 64,
	FIRST_LONG_CODE = 256
};

static bool store(const struct flag *flag, const char *value)
{
	if (flag->is_set) {
		*flag->is_set = true;
		return true;
	}
	// An unset shell variable must not quietly turn a filter or a gate off.
	if (!*value) {
		log_error("the value of --%s is empty; give one, or leave the flag out",
			  flag->name);
		return false;
	}
	if (flag->list) {
		vec_push(flag->list, value);
	} else if (flag->text) {
		*flag->text = value;
	} else if (flag->duration_ns) {
		if (!duration_parse(value, flag->duration_ns) || !*flag->duration_ns) {
			log_error("--%s is '%s'; give a positive time, such as 30 (seconds), 1.5m, "
				  "250ms or 1h30m",
				  flag->name, value);
			return false;
		}
	} else if (flag->size) {
		if (!size_parse(value, flag->size)) {
			log_error("--%s is '%s'; give a size, such as 4096, 512K or 1.5GiB",
				  flag->name, value);
			return false;
		}
	} else {
		unsigned long long number = strtoull(value, NULL, 10);

		if (value[strspn(value, "0123456789")] || number > INT32_MAX) {
			log_error("--%s takes a whole number, not '%s'", flag->name, value);
			return false;
		}
		*flag->number = (uint32_t)number;
	}
	return true;
}

static const struct flag *find(const struct flag *flags, int code)
{
	if (code >= FIRST_LONG_CODE)
		return &flags[code - FIRST_LONG_CODE];
	for (; flags->name; flags++)
		if (flags->letter == code)
			return flags;
	return NULL;
}

char **flags_parse(int argc, char **argv, const struct flag *flags, struct usage usage, int *status)
{
	struct option options[MAX_FLAGS] = {{"help", no_argument, NULL, 'h'}};
	char letters[2 * MAX_FLAGS] = ":h", *next_letter = letters + 2;

	for (int i = 0; flags[i].name; i++) {
		options[i + 1] =
			(struct option){flags[i].name, !flags[i].is_set, NULL, FIRST_LONG_CODE + i};
		if (flags[i].letter)
			next_letter += sprintf(next_letter,
					       flags[i].is_set ? "%c" : "%c:", flags[i].letter);
	}
	*status = EXIT_BAD_INPUT;
	optind = 0;
	for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
		const struct flag *flag = find(flags, code);
		char letter[] = {'-', (char)optopt, '\0'};

		if (code == 'h') {
			fputs(usage.help, stdout);
			*status = EXIT_SUCCESS;
			return NULL;
		}
		if (!flag)
			log_error("%s %s; see `memtrack %s --help`",
				  optopt && optopt < FIRST_LONG_CODE ? letter : argv[optind - 1],
				  code == ':' ? "needs a value" : "is not an option", argv[0]);
		if (!flag || !store(flag, optarg))
			return NULL;
	}
	if (argc - optind == usage.operand_count || usage.operand_count == ANY_OPERANDS)
		return argv + optind;
	log_error("%s takes %d argument%s besides its options, not %d; %.*s", argv[0],
		  usage.operand_count, usage.operand_count == 1 ? "" : "s", argc - optind,
		  (int)strcspn(usage.help, "\n"), usage.help);
	return NULL;
}
