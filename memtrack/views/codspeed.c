// CodSpeed's memtrack artifact: msgpack maps, one an event, in a series of zstd frames.
#include <msgpack/pack.h>
#include <zstd.h>

#include "util/log.h"
#include "views/export.h"

enum {
	EVENTS_PER_FRAME = 1 << 16
};

// The kernel's numbers for its RSS counters.
static const unsigned kernel_members[] = {
	[TRACE_RSS_FILE] = 0, [TRACE_RSS_ANON] = 1, [TRACE_RSS_SHARED] = 3};

// How many blocks of the program the one at `addr` stands for.
struct weight {
	uint64_t addr, count;
};

struct codspeed {
	const struct view *view;
	const struct trace_names *names;
	msgpack_packer packer;
	byte_buffer frame;
	size_t event_count;
	struct map rss;                 // pid and member to the size last written
	struct weight freed, allocated; // of the latest such blocks
};

static int append(void *frame, const char *bytes, size_t size)
{
	buffer_put_raw(frame, bytes, size);
	return 0;
}

static void end_frame(struct codspeed *codspeed)
{
	size_t room = ZSTD_compressBound(codspeed->frame.count);
	AUTO_FREE void *packed = xmalloc(room);
	size_t size = ZSTD_compress(packed, room, codspeed->frame.items, codspeed->frame.count, 1);

	if (ZSTD_isError(size))
		exit_out_of_memory();
	fwrite(packed, 1, size, codspeed->view->out);
	codspeed->frame.count = 0;
}

static void put_string(struct codspeed *codspeed, const char *text)
{
	msgpack_pack_str(&codspeed->packer, strlen(text));
	msgpack_pack_str_body(&codspeed->packer, text, strlen(text));
}

static void put_number(struct codspeed *codspeed, const char *key, uint64_t value)
{
	put_string(codspeed, key);
	msgpack_pack_uint64(&codspeed->packer, value);
}

static void begin_event(struct codspeed *codspeed, const struct trace_event *event,
			const char *type, size_t further_keys)
{
	if (codspeed->event_count && codspeed->event_count % EVENTS_PER_FRAME == 0)
		end_frame(codspeed);
	codspeed->event_count++;
	msgpack_pack_map(&codspeed->packer, 5 + further_keys);
	put_number(codspeed, "pid", event->pid);
	put_number(codspeed, "tid", event->tid);
	put_number(codspeed, "timestamp", event->time_ns);
	put_number(codspeed, "addr",
		   event->type == TRACE_RMAP     ? event->rmap.addr
		   : event->type <= TRACE_MUNMAP ? event->addr
						 : 0);
	put_string(codspeed, "type");
	put_string(codspeed, type);
}

static const char *call_type(const struct codspeed *codspeed, const struct trace_event *event)
{
	const char *function = event->fn ? trace_string(codspeed->names, event->fn) : "";

	if (event->type == TRACE_MUNMAP)
		return "Munmap";
	if (event->type == TRACE_MMAP)
		return strstr(function, "brk") ? "Brk" : "Mmap";
	if (event->type == TRACE_REALLOC || strstr(function, "realloc"))
		return "Realloc";
	if (strstr(function, "calloc") || strstr(function, "zalloc"))
		return "Calloc";
	if (!strcmp(function,
		    "mi_malloc_aligned")) // which is how Rust calls mimalloc for everything
		return "Malloc";
	return strstr(function, "align") || strstr(function, "valloc") ? "AlignedAlloc" : "Malloc";
}

static void put_call(struct codspeed *codspeed, const struct trace_event *event, const char *type)
{
	bool has_old_block = event->type == TRACE_REALLOC;

	if (event->type == TRACE_FREE) {
		begin_event(codspeed, event, "Free", 0);
		return;
	}
	begin_event(codspeed, event, type, 1 + has_old_block);
	if (has_old_block)
		put_number(codspeed, "old_addr", event->old_addr);
	put_number(codspeed, "size", event->size);
}

// The first copy has the true address. The others are spread over all 64 bits, so that they meet
// neither real blocks nor other copies.
static uint64_t address_of_copy(uint64_t addr, uint64_t copy)
{
	return addr + copy * 0x9e3779b97f4a7c10ULL;
}

static void put_held_copies(struct codspeed *codspeed, const struct block_change *change)
{
	for (uint64_t i = 0; i < change->count && !ferror(codspeed->view->out); i++)
		put_call(codspeed,
			 &(struct trace_event){
				 change->allocated ? TRACE_ALLOC : TRACE_FREE, change->pid,
				 change->tid, .time_ns = change->time_ns,
				 .addr = address_of_copy(change->addr, change->first + i),
				 .size = change->size},
			 "Malloc");
}

static void note_change(void *context, const struct block_change *change)
{
	struct codspeed *codspeed = context;

	if (change->was_held_back)
		put_held_copies(codspeed, change);
	else
		*(change->allocated ? &codspeed->allocated : &codspeed->freed) =
			(struct weight){change->addr, change->count};
}

static uint64_t take_count(struct weight *latest, uint64_t addr)
{
	struct weight weight = TAKE(*latest, (struct weight){0});

	return weight.count && weight.addr == addr ? weight.count : 1;
}

// The format has no weights, so a sampled block is written as all that it stands for. The two
// blocks of a realloc may differ in that.
static void put_copies(struct codspeed *codspeed, const struct trace_event *event)
{
	const char *type = event->type == TRACE_FREE ? NULL : call_type(codspeed, event);
	uint64_t old_addr = event->type == TRACE_FREE ? event->addr : event->old_addr;
	uint64_t freed = event->type == TRACE_ALLOC ? 0 : take_count(&codspeed->freed, old_addr);
	uint64_t allocated =
		event->type == TRACE_FREE ? 0 : take_count(&codspeed->allocated, event->addr);

	for (uint64_t i = 0; i < MAX(freed, allocated) && !ferror(codspeed->view->out); i++) {
		struct trace_event copy = *event;

		copy.type = i >= allocated ? TRACE_FREE : i >= freed ? TRACE_ALLOC : TRACE_REALLOC;
		copy.old_addr = address_of_copy(old_addr, i);
		copy.addr = i >= allocated ? copy.old_addr : address_of_copy(event->addr, i);
		put_call(codspeed, &copy, type);
	}
}

static void put_rss(struct codspeed *codspeed, const struct trace_event *event,
		    enum trace_rss_member member, uint64_t size)
{
	struct map_slot *last = map_slot(&codspeed->rss, (event->pid + 1ULL) << 2 | member);

	if (last->value == size)
		return;
	begin_event(codspeed, event, "Rss", 2);
	put_number(codspeed, "member", kernel_members[member]);
	put_number(codspeed, "size", last->value = size);
}

static void put_physical(struct codspeed *codspeed, const struct trace_event *event)
{
	if (event->type == TRACE_RSS) {
		put_rss(codspeed, event, TRACE_RSS_FILE, event->rss.file);
		put_rss(codspeed, event, TRACE_RSS_ANON, event->rss.anon);
		put_rss(codspeed, event, TRACE_RSS_SHARED, event->rss.shared);
	} else if (event->type == TRACE_RMAP) {
		begin_event(codspeed, event, "Rmap", 2);
		put_number(codspeed, "member", kernel_members[event->rmap.member]);
		put_string(codspeed, "delta");
		msgpack_pack_int64(&codspeed->packer, event->rmap.pages);
	} else if (event->type == TRACE_FORK) {
		begin_event(codspeed, event, "Fork", 1);
		put_number(codspeed, "parent_pid", event->fork.parent_pid);
	} else if (event->type == TRACE_EXEC || event->type == TRACE_EXIT) {
		begin_event(codspeed, event, event->type == TRACE_EXEC ? "Exec" : "Exit", 0);
		for (unsigned member = 0; member < ARRAY_SIZE(kernel_members); member++)
			map_remove(&codspeed->rss, (event->pid + 1ULL) << 2 | member);
	}
}

void export_codspeed(const struct view *view, struct replay *replay)
{
	struct codspeed codspeed = {.view = view, .names = replay->profile.names};

	if (profile_has_estimates(&replay->profile))
		log_note("the trace is sampled, so the totals of the export are estimates");
	if (!view->without_heap)
		ledger_listen(replay->ledger, note_change, &codspeed);
	msgpack_packer_init(&codspeed.packer, &codspeed.frame, append);
	for (struct trace_event event; replay_next(replay, &event);) {
		if (event.type <= TRACE_REALLOC && !view->without_heap)
			put_copies(&codspeed, &event);
		else if (event.type <= TRACE_MUNMAP && !view->without_heap)
			put_call(&codspeed, &event, call_type(&codspeed, &event));
		else if (view->physical)
			put_physical(&codspeed, &event);
	}
	end_frame(&codspeed);
	vec_free(&codspeed.frame);
	map_free(&codspeed.rss);
}
