// Puts a library into a running process without the loader. That takes no lock and calls nothing
// in the process, so it is safe wherever a thread has stopped, and the file need not exist in the
// process's container. The library must need no other, and no thread-local storage.
#pragma once

#include "binary/symbols/elf_file.h"
#include "process/remote.h"

// In the process, the library follows a page that holds this and a copy of the stub.
struct image_header {
	uint64_t magic;
	uint64_t file_hash; // tells the builds of the library apart
	uint64_t stub, entry;
	uint64_t self; // its own address, as the word at a thread pointer holds
};

#define IMAGE_MAGIC 0x6567616d696d656dULL

uint64_t image_hash(const struct elf_file *library);
// Borrows the thread meanwhile. Returns 0 or a negative errno.
int image_load(const struct elf_file *library, struct stopped_thread *thread, int memory,
	       struct image_header *header);
