#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "preload/collector.h"
#include "unwind/cfi.h"
#include "util/log.h"

static void *map_part(int fd, size_t index, size_t size)
{
	void *part = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			  (off_t)(index * PART_SIZE));

	return part == MAP_FAILED ? NULL : part;
}

struct memory *memory_new(struct collector *collector, pid_t pid, pid_t own_pid,
			  const struct memory *parent)
{
	// The file is sparse: only what is touched takes memory.
	AUTO_CLOSE int fd = shared_memory_new((MAX_RINGS + 1L) * PART_SIZE);
	struct area *area = fd < 0 ? NULL : map_part(fd, 0, sizeof(*area));

	if (!area)
		return NULL;

	struct memory *memory = xmalloc(sizeof(*memory));

	*memory = (struct memory){
		.fd = TAKE_FD(fd),
		.area = area,
		.space = parent ? space_fork(parent->space)
				: space_new(recording_files(collector->recording)),
		.users = 1,
		.own_pid = own_pid,
		.pid = pid,
	};
	space_refresh(memory->space, pid);
	memory_publish_modules(memory, pid);
	vec_push(&collector->memories, memory);
	return memory;
}

void memory_leave(struct collector *collector, struct process *process)
{
	struct memory *memory = TAKE_PTR(process->memory);

	if (!memory)
		return;
	vec_for_each (stream, &memory->streams)
		if ((*stream)->process == process) {
			stream_end_move(collector, *stream, NULL);
			(*stream)->process = NULL;
		}
	if (--memory->users)
		return;
	lifecycle_lost(collector->recording, memory->area->has_lost_events != 0, NULL);
	vec_for_each (stream, &memory->streams) {
		munmap((*stream)->ring, sizeof(struct ring));
		free(*stream);
	}
	vec_for_each (entry, &collector->memories)
		if (*entry == memory)
			vec_swap_remove(&collector->memories, entry);
	vec_free(&memory->streams);
	map_free(&memory->stacks);
	recording_release_space(collector->recording, memory->space);
	munmap(memory->area, sizeof(*memory->area));
	close(memory->fd);
	free(memory);
}

void memory_map_new_rings(struct collector *collector, struct memory *memory)
{
	uint32_t count = __atomic_load_n(&memory->area->ring_count, __ATOMIC_ACQUIRE);

	while (memory->streams.count < MIN(count, MAX_RINGS)) {
		struct ring *ring = map_part(memory->fd, memory->streams.count + 1, sizeof(*ring));

		if (!ring) {
			if (!recording_has_failed(collector->recording))
				log_error("cannot map a thread's ring: %m; raise ulimit -v or "
					  "vm.max_map_count");
			recording_fail(collector->recording);
			return;
		}

		struct stream *stream = xmalloc(sizeof(*stream));

		*stream = (struct stream){.ring = ring, .memory = memory};
		vec_push(&memory->streams, stream);
	}
}

static bool is_mapped_at(pid_t tid, const struct span *span, size_t offset, uint64_t bias)
{
	uint8_t seen[16];
	size_t size = MIN(span->size - offset, sizeof(seen));

	return proc_read_memory(tid, span->address + offset + bias, seen, size) == size &&
	       !memcmp(seen, span->bytes + offset, size);
}

// A program may map just the code of a file, as V8 does to copy its built-ins. The library would
// crash on CFI that is not there, so it gets none and asks instead.
static bool has_cfi_in_memory(pid_t tid, struct mapping *mapping, const struct span *header,
			      const struct span *frames)
{
	if (!TAKE(mapping->cfi_was_checked, true))
		mapping->cfi_is_mapped = frames->size &&
					 is_mapped_at(tid, header, 0, mapping->bias) &&
					 is_mapped_at(tid, frames, frames->size - 1, mapping->bias);
	return mapping->cfi_is_mapped;
}

static struct shared_module describe(pid_t tid, struct mapping *mapping)
{
	const struct elf_file *file = module_file(mapping->file->module);
	struct shared_module module = {.start = mapping->start, .end = mapping->end};
	GElf_Phdr segment;

	if (elf_file_segment(file, PT_GNU_EH_FRAME, &segment)) {
		struct span header = {file->bytes + segment.p_offset, segment.p_filesz,
				      segment.p_vaddr};
		struct span frames = elf_file_span_at(file, cfi_header_frames_address(&header));

		if (!has_cfi_in_memory(tid, mapping, &header, &frames))
			return module;
		module.header = header.address + mapping->bias;
		module.header_size = header.size;
		module.frames = frames.address + mapping->bias;
		module.frames_size = frames.size;
	}
	return module;
}

void memory_publish_modules(struct memory *memory, pid_t tid)
{
	struct area *area = memory->area;
	uint32_t count = 0;

	__atomic_fetch_add(&area->modules_version, 1, __ATOMIC_SEQ_CST);
	vec_for_each (mapping, &memory->space->mappings)
		if (mapping->file && count < MAX_MODULES)
			area->modules[count++] = describe(tid, mapping);
	area->module_count = count;
	__atomic_fetch_add(&area->modules_version, 1, __ATOMIC_SEQ_CST);
	memory->published_mappings = memory->space->mappings.count;
}

// Sealed, so that a program cannot shrink it under the recorder's feet.
int shared_memory_new(off_t size)
{
	AUTO_CLOSE int fd = memfd_create("memtrack", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
		return -1;
	return TAKE_FD(fd);
}
