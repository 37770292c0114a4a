#include "sources/preload/patch/sites.h"

#include <string.h>

#include "binary/allocators/function_body.h"
#include "binary/allocators/usable_size.h"
#include "sources/preload/patch/references.h"
#include "util/log.h"
#include "util/map.h"

enum {
	TAIL_CALLS_FOLLOWED = 3,
	// In a function this small, an indirect jump is a tail call rather than a switch.
	WRAPPER_INSTRUCTIONS = 64,
};

static const struct libc_hook {
	const char *symbol;
	enum hook_kind kind;
} libc_hooks[] = {
	// Of two with one kind, the first that exists is taken: the second calls it.
	{"_Fork", HOOK_FORK},
	{"fork", HOOK_FORK},
	{"vfork", HOOK_VFORK},
	{"clone", HOOK_CLONE},
	{"execve", HOOK_EXECVE},
	{"execveat", HOOK_EXECVEAT},
	{"fexecve", HOOK_FEXECVE},
	{"_Exit", HOOK_EXIT},
	{"exit", HOOK_SHUTDOWN},
	{"prctl", HOOK_PRCTL},
	{"syscall", HOOK_SYSCALL},
	{"ptrace", HOOK_PTRACE},
	{"mlockall", HOOK_LOCK_ALL},
	{"sigaltstack", HOOK_SIGALTSTACK},
	{"__libc_sigaction", HOOK_SIGACTION},
	{"sigaction", HOOK_SIGACTION},
	{"mallinfo", HOOK_STATISTICS},
	{"mallinfo2", HOOK_STATISTICS},
	{"malloc_info", HOOK_STATISTICS},
	{"malloc_stats", HOOK_STATISTICS},
	{"malloc_trim", HOOK_STATISTICS},
	{"mmap", HOOK_MMAP},
	{"munmap", HOOK_MUNMAP},
	{"mremap", HOOK_MREMAP},
	{"sbrk", HOOK_SBRK},
	{"_dl_find_object", HOOK_FIND_OBJECT},
	{"dl_iterate_phdr", HOOK_EACH_OBJECT},
};

struct finder {
	struct patch_plan *plan;
	struct module *module;
	struct patch_options options;
	uint64_t libc_functions[ARRAY_SIZE(libc_hooks)];
	struct map programs_own; // the addresses of entry points that no allocator came with
	bool is_libc, is_glibc, lacks_mapping_hook;
};

static void note_symbol(void *context, const struct elf_symbol *symbol)
{
	struct finder *finder = context;
	struct patch_plan *plan = finder->plan;
	const char *name = symbol->name;

	for (size_t i = 0; i < ARRAY_SIZE(libc_hooks); i++)
		if (name[0] == libc_hooks[i].symbol[0] && !strcmp(name, libc_hooks[i].symbol))
			finder->libc_functions[i] = symbol->address;
	if (!strcmp(name, "__libc_start_main"))
		finder->is_libc = true;
	else if (!strcmp(name, "__libc_init_first")) // which even a static program has
		finder->is_glibc = true;
	else if (!strcmp(name, "__vdso_clock_gettime") || !strcmp(name, "__kernel_clock_gettime"))
		plan->clock_gettime = symbol->address;
	else if (!strcmp(name, "pthread_self"))
		plan->pthread_self = symbol->address;
	else if (!strcmp(name, "pthread_getattr_np"))
		plan->pthread_getattr_np = symbol->address;
	else if (!strcmp(name, "pthread_attr_getstack"))
		plan->pthread_attr_getstack = symbol->address;
}

static struct patch_site *site_at(const struct patch_plan *plan, uint64_t address)
{
	vec_for_each (site, &plan->sites)
		if (site->address == address)
			return site;
	return NULL;
}

static void add_site(struct patch_plan *plan, uint64_t address, enum hook_kind kind,
		     uint16_t entry_point)
{
	if (!site_at(plan, address))
		vec_push(&plan->sites, {address, kind, entry_point});
}

static void add_allocator_sites(struct finder *finder)
{
	struct allocator_functions found;

	allocator_functions_find(&found, finder->module);
	vec_for_each (function, &found.list)
		if (function->role == ROLE_OF_ENTRY_POINT)
			add_site(finder->plan, function->address, HOOK_ALLOCATOR,
				 function->entry_point);
		else if (function->role == ROLE_OF_HOUSEKEEPING)
			add_site(finder->plan, function->address, HOOK_HOUSEKEEPING, 0);
		else if (function->role == ROLE_OF_LOADER)
			add_site(finder->plan, function->address, HOOK_LOADER, 0);
	vec_for_each (function, &found.list)
		if (function->is_programs_own)
			map_slot(&finder->programs_own, function->address);
	finder->plan->has_allocator = found.has_allocator;
	if (found.has_go_allocator)
		finder->plan->shortfall = xstrdup("a function written in Go cannot be patched");
	vec_free(&found.list);
}

static bool serves_leak_check(enum hook_kind kind)
{
	return kind >= HOOK_SIGALTSTACK && kind <= HOOK_SBRK;
}

static bool is_mapping_hook(enum hook_kind kind)
{
	return kind >= HOOK_MMAP && kind <= HOOK_SBRK;
}

// After an attach, the earlier mappings are not known, and a handler could not be taken back.
static bool is_wanted(const struct patch_options *options, enum hook_kind kind)
{
	if (kind == HOOK_STATISTICS)
		return options->delays_frees;
	if (kind == HOOK_SHUTDOWN)
		return options->tells_turns && !options->attaches;
	if (kind == HOOK_HOUSEKEEPING)
		return !options->samples;
	if (serves_leak_check(kind))
		return options->checks_leaks && (kind == HOOK_SIGALTSTACK || !options->attaches);
	return kind < HOOK_FIND_OBJECT || options->attaches || options->is_static;
}

// Relays stay after a detach, so every attach must give a function the same one. It therefore
// places the sites that other options would have, too.
static bool is_placed(const struct patch_options *options, enum hook_kind kind)
{
	return is_wanted(options, kind) || (options->attaches && kind == HOOK_SIGALTSTACK);
}

static void drop_unwanted_sites(struct finder *finder)
{
	size_t kept = 0;

	vec_for_each (site, &finder->plan->sites) {
		if (!is_wanted(&finder->options, site->kind) && site->follows_short)
			site->kind = HOOK_NONE;
		if (site->kind == HOOK_NONE || is_wanted(&finder->options, site->kind))
			finder->plan->sites.items[kept++] = *site;
	}
	finder->plan->sites.count = kept;
}

// Python clears its modules long before it calls exit.
static void add_python_shutdown(void *plan, const struct elf_symbol *symbol)
{
	if (!strcmp(symbol->name, "Py_FinalizeEx"))
		add_site(plan, symbol->address, HOOK_SHUTDOWN, 0);
}

// A wrapper such as fakechroot's defines these names too, and ends up in libc's.
static void add_libc_sites(struct finder *finder)
{
	struct patch_plan *plan = finder->plan;
	const char *soname = elf_file_soname(module_file(finder->module));
	// Before glibc 2.34, this library has a sigaction of its own.
	bool is_libpthread = !strncmp(soname, "libpthread.", 11);
	unsigned int taken = 0;

	if (!*soname || !strncmp(soname, "libc.", 5) || is_libpthread ||
	    !strncmp(soname, "linux-vdso.", 11))
		elf_file_each_function(module_file(finder->module), note_symbol, finder);
	// Only musl's are needed, and only those do not allocate.
	if (!finder->is_libc || finder->is_glibc)
		plan->pthread_self = plan->pthread_getattr_np = plan->pthread_attr_getstack = 0;
	for (size_t i = 0; i < ARRAY_SIZE(libc_hooks); i++) {
		enum hook_kind kind = libc_hooks[i].kind;

		if (!finder->libc_functions[i] || (taken & 1U << kind) ||
		    !is_placed(&finder->options, kind) ||
		    !(finder->is_libc || (is_libpthread && kind == HOOK_SIGACTION)))
			continue;
		taken |= kind == HOOK_STATISTICS ? 0 : 1U << kind;
		add_site(plan, finder->libc_functions[i], kind, 0);
	}
}

static const char *site_name(const struct patch_site *site)
{
	for (size_t i = 0; i < ARRAY_SIZE(libc_hooks); i++)
		if (libc_hooks[i].kind == site->kind)
			return libc_hooks[i].symbol;
	return site->kind == HOOK_ALLOCATOR ? entry_point_at(site->entry_point)->name
	       : site->kind == HOOK_LOADER  ? "the loader's announcement of new libraries"
					    : "an inner function of the allocator";
}

static int compare_sites(const void *left, const void *right)
{
	const struct patch_site *a = left, *b = right;

	return (a->address > b->address) - (a->address < b->address);
}

static void sort_sites(struct patch_plan *plan)
{
	if (plan->sites.count)
		qsort(plan->sites.items, plan->sites.count, sizeof(struct patch_site),
		      compare_sites);
}

// A short site needs the function after it to be patched as well, whatever that is.
static const char *place_neighbour(struct finder *finder, size_t index,
				   const struct code_image *image)
{
	struct patch_plan *plan = finder->plan;
	struct patch_site next = {
		plan->sites.items[index].address + plan->sites.items[index].patch_size, HOOK_NONE};
	struct patch_site *planned = site_at(plan, next.address);

	// Its patch is there for good, so it must be the one that a later attach would choose.
	if (planned)
		next = *planned;
	if (patch_site_place_in_running_code(&next, image, plan) && planned)
		next = *planned;
	if (!next.patch_size || next.is_short)
		return "it is too short to hold a jump";
	next.follows_short = true;
	if (planned)
		*planned = next;
	else
		vec_push(&plan->sites, next);
	return NULL;
}

static bool may_be_called(struct module *module, const struct patch_site *site)
{
	uint64_t start, end;

	return !module_function_bounds(module, site->address, &start, &end) ||
	       function_may_be_referred_to(module_file(module), site->address, end);
}

// From the last, so that a short site's neighbour is settled before it.
static void place_sites(struct finder *finder)
{
	struct patch_plan *plan = finder->plan;
	uint64_t next_start = UINT64_MAX;

	sort_sites(plan);
	for (size_t i = plan->sites.count; i--;) {
		struct patch_site *site = &plan->sites.items[i];
		struct code_image image = code_image_of(finder->module, site->address);
		const char *problem = finder->options.code_may_run
					      ? patch_site_place_in_running_code(site, &image, plan)
					      : patch_site_place(site, &image, plan);

		if (!problem && site->address + site->patch_offset + site->patch_size > next_start)
			problem = "it runs on into another function that is patched";
		if (!problem && site->is_short)
			problem = place_neighbour(finder, i, &image);
		site = &plan->sites.items[i];
		next_start = site->address;
		if (!problem)
			continue;
		log_debug("%s: %s is not patched: %s", module_path(finder->module), site_name(site),
			  problem);
		finder->lacks_mapping_hook |= is_mapping_hook(site->kind);
		if (!plan->shortfall && !serves_leak_check(site->kind) &&
		    is_wanted(&finder->options, site->kind) && may_be_called(finder->module, site))
			plan->shortfall = xasprintf("%s cannot be patched safely, as %s",
						    site_name(site), problem);
		vec_swap_remove(&plan->sites, site);
	}
	sort_sites(plan);
}

static bool allocates(const struct patch_site *site)
{
	return site && site->kind == HOOK_ALLOCATOR &&
	       shape_allocates(&entry_point_at(site->entry_point)->shape);
}

// Whether it may end by jumping to another function, which then returns for it.
static bool makes_tail_call(struct module *module, uint64_t function,
			    const struct function_body *body)
{
	uint64_t start, end;

	if (!body->complete || !module_function_bounds(module, function, &start, &end))
		return true;
	vec_for_each (instruction, &body->instructions)
		if (instruction->flow == FLOW_RETURN &&
		    (instruction->address < start || instruction->address >= end))
			return true;
	return false;
}

// A call that takes the shortcut is not marked. If it jumps on to another entry point, it leaves no
// frame either, and would have two chances of being sampled. Any other function that it
// jumps to stands for it in a stack, which is wrong if the program calls that one too.
static bool find_shortcut_ranges(const struct finder *finder, struct patch_site *site)
{
	struct code_image image = code_image_of(finder->module, site->address);
	struct code_range ranges[MAX_HOOK_RANGES + 1] = {0}, *range = ranges;
	struct function_body body;

	function_body_read(&body, &image, site->address, TAIL_CALLS_FOLLOWED);

	bool is_safe = body.complete || body.instructions.count > WRAPPER_INSTRUCTIONS;

	if (map_find(&finder->programs_own, site->address))
		is_safe = !makes_tail_call(finder->module, site->address, &body);
	vec_for_each (instruction, &body.instructions) {
		if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH)
			is_safe &= instruction->target &&
				   !allocates(site_at(finder->plan, instruction->target));
		if (range->size && range->start + range->size != instruction->address &&
		    range < ranges + MAX_HOOK_RANGES)
			range++;
		range->start = range->size ? range->start : instruction->address;
		range->size = instruction->next - range->start;
	}
	vec_free(&body.instructions);
	is_safe &= range < ranges + MAX_HOOK_RANGES;
	if (is_safe)
		memcpy(site->ranges, ranges, sizeof(site->ranges));
	return is_safe;
}

static void choose_shortcut(const struct finder *finder, struct patch_site *site)
{
	const struct shape *shape = &entry_point_at(site->entry_point)->shape;

	if (shape->kind == SHAPE_FREE)
		site->has_shortcut = shape->arguments[ROLE_PTR] < SHORTCUT_ARGUMENTS;
	else if (shape->kind == SHAPE_ALLOC && shape->arguments[ROLE_COUNT] == NO_ARGUMENT)
		site->has_shortcut = shape->arguments[ROLE_SIZE] < SHORTCUT_ARGUMENTS &&
				     find_shortcut_ranges(finder, site);
	log_debug("%s: %s has %s shortcut", module_path(finder->module), site_name(site),
		  site->has_shortcut ? "a" : "no");
}

// What is known of mappings is right only if every change is seen.
static void prepare_leak_check(struct finder *finder)
{
	struct map functions = {0};

	if (finder->plan->has_allocator)
		usable_size_functions(finder->module, &functions);
	vec_for_each (site, &finder->plan->sites) {
		const struct map_slot *slot = map_find(&functions, site->address);

		if (slot && site->kind == HOOK_ALLOCATOR &&
		    !(entry_point_at(site->entry_point)->traits & TRAIT_CUSTOM))
			site->usable_size = slot->value;
		site->delays_frees = finder->options.delays_frees && finder->is_glibc &&
				     site->usable_size &&
				     !strcmp(entry_point_at(site->entry_point)->symbol, "free");
		if (finder->lacks_mapping_hook && is_mapping_hook(site->kind))
			site->kind = HOOK_NONE;
	}
	map_free(&functions);
}

void patch_plan_make(struct patch_plan *plan, struct module *module, struct patch_options options)
{
	struct finder finder = {plan, module, options};

	*plan = (struct patch_plan){0};
	finder.options.is_static = elf_file_is_static_program(module_file(module));
	add_allocator_sites(&finder);
	add_libc_sites(&finder);
	if (is_wanted(&options, HOOK_SHUTDOWN))
		elf_file_each_export(module_file(module), add_python_shutdown, plan);
	place_sites(&finder);
	drop_unwanted_sites(&finder);
	if (options.checks_leaks)
		prepare_leak_check(&finder);
	vec_for_each (site, &plan->sites)
		if (options.samples && site->kind == HOOK_ALLOCATOR)
			choose_shortcut(&finder, site);
	map_free(&finder.programs_own);
}

void patch_plan_free(struct patch_plan *plan)
{
	vec_free(&plan->sites);
	free(plan->shortfall);
}
