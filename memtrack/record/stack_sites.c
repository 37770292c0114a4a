#include "record/stack_sites.h"

static void set(stack_site_list *list, uint32_t id, struct stack_site site)
{
	while (list->count <= id)
		vec_push(list, {0});
	list->items[id] = site;
}

// A location's `stack` is its own id if it has no name.
void stack_sites_note_location(struct stack_sites *sites, uint32_t id,
			       const struct trace_location *location)
{
	if (!sites->are_wanted)
		return;

	struct location_role role = location_role(location, sites->has_python);
	const struct trace_frame *frame = role.own ?: location->frames;
	AUTO_FREE char *line = frame->function ? xasprintf("%s\n%s\n%u", frame->function,
							   frame->file ?: "", frame->line)
					       : xasprintf("%u", id);

	set(&sites->of_locations, id,
	    (struct stack_site){string_table_id(&sites->lines, line), 0, frame->function ? 0 : id,
				(uint8_t)role.container, role.own, role.is_in_wrapper,
				frame->file});
}

// A stack with no frame of the program's own stands for its innermost.
void stack_sites_note_stack(struct stack_sites *sites, uint32_t id, uint32_t caller,
			    uint32_t location)
{
	if (!sites->are_wanted || id < sites->of_stacks.count)
		return;

	struct stack_site site = stack_site_in(&sites->of_stacks, caller);
	const struct stack_site inner = stack_site_in(&sites->of_locations, location);
	// What a wrapper calls is a part of it, unless a name says otherwise.
	const bool is_wrapped = site.is_in_wrapper && inner.stack;

	if ((inner.is_own && !is_wrapped) || !site.is_own)
		site = (struct stack_site){inner.line, site.line * 0x9e3779b1U + location, id,
					   .is_own = inner.is_own, .has_lines = inner.has_lines};
	site.container = (uint8_t)container_within(site.container, inner.container);
	site.is_in_wrapper = inner.is_in_wrapper || is_wrapped;
	set(&sites->of_stacks, id, site);
}

void stack_sites_free(struct stack_sites *sites)
{
	vec_free(&sites->of_locations);
	vec_free(&sites->of_stacks);
	string_table_free(&sites->lines);
}
