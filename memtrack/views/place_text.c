#include "views/place_text.h"

#include <inttypes.h>

#include "trace/runtime_frames.h"
#include "views/summary.h"

enum {
	LONGEST_PATH = 32,
	LONGEST_FUNCTION = 60,
	LONGEST_COMMAND = 28,
};

// Of a long path, the last folder and the file, or else the file alone.
static const char *tail_of(const char *path)
{
	const char *name = basename(path);
	const char *slash = name > path ? memrchr(path, '/', (size_t)(name - 1 - path)) : NULL;

	if (strlen(path) <= LONGEST_PATH)
		return path;
	return slash && strlen(slash) <= LONGEST_PATH ? slash + 1 : name;
}

static const char *frame_text(struct document *document, const struct call_node *node)
{
	const struct trace_frame *frame = node->frame;
	const char *module = trace_module_name(node->location);
	const char *function = frame->function
				       ? document_short(document, frame->function, LONGEST_FUNCTION)
				       : NULL;

	if (frame->file) {
		const char *file = tail_of(frame->file);
		const char *place = document_path(
			document,
			frame->line ? document_format(document, "%s:%u", file, frame->line) : file);

		return function ? document_format(document, "%s (%s)", place, function) : place;
	}
	if (function)
		return document_format(document, "%s (%s)", function,
				       document_code(document, module));
	return document_code(document, document_format(document, "%s+0x%" PRIx64, module,
						       node->location->offset));
}

const char *place_of_line(struct document *document, struct outline *outline,
			  const struct call_tree *tree, struct blamed_line line,
			  bool is_only_caller)
{
	const struct call_node *nodes = tree->nodes.items, *node = &nodes[line.node];

	if (!node->frame)
		return "at a place that was not recorded";
	if (trace_frame_is_other_stacks(node->frame))
		return "at many small places that the summary has added up";
	if (frame_is_python_interpreter(node->location, node->frame))
		return "by Python itself";
	if (!node->frame->function && frame_is_runtime(node->location, node->frame))
		return document_format(document, "by %s for itself",
				       document_code(document, trace_module_name(node->location)));
	if (!outline->unnamed && line.standing >= STANDING_OWN && frame_lacks_line(node))
		outline->unnamed = node->location;

	const char *text = document_format(document, "at %s", frame_text(document, node));

	if (line.innermost != line.node)
		return document_format(document, "%s through %s", text,
				       frame_text(document, &nodes[line.innermost]));
	if (line.standing == STANDING_SYSTEM)
		return document_format(document, "%s, outside your own code", text);
	if (line.is_shared && line.caller)
		return document_format(document, "%s, called from %s%s", text,
				       frame_text(document, &nodes[line.caller]),
				       is_only_caller ? "" : " and elsewhere");
	return text;
}

const char *place_of_process(struct document *document, const struct profile *profile,
			     struct whereabouts where)
{
	if (where.process >= profile->processes.count)
		return "";

	const struct process *process = &profile->processes.items[where.process];
	AUTO_FREE char *command = summary_command(process);
	const char *slash = *command != '\'' ? memrchr(command, '/', strcspn(command, " ")) : NULL;

	return document_format(
		document, ", in process %u (%s)%s", process->pid,
		*command ? document_short(document, slash ? slash + 1 : command, LONGEST_COMMAND)
			 : "unknown",
		where.has_others ? " and others" : "");
}
