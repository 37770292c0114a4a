#include "record/watch/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "trace/sink.h"
#include "util/log.h"
#include "util/regular_file.h"

enum {
	BLOCK_BYTES = 4096,
	ENTRY_BYTES = 64, // of a file's name in the folder
	MOST_FILES = 4096,
	// For the folder itself, and for the ending of a file that has a successor.
	SPARE_BYTES = 4 * BLOCK_BYTES,
};

static uint64_t room_for(uint64_t size)
{
	return roundup(size, BLOCK_BYTES) + ENTRY_BYTES;
}

static void end_rights(const struct user *const *user)
{
	user_rights_end(*user);
}

// Until the end of the block, files are opened, made and removed with the user's rights.
#define WITH_USERS_RIGHTS(shelf)                                                                   \
	CLEANUP(end_rights) const struct user *user_ = (shelf)->user;                              \
	user_rights_begin(user_)

// -EWOULDBLOCK if another `watch` has it.
static int take_folder(struct shelf *shelf)
{
	cleanup_close(&shelf->folder);
	shelf->folder = -1;
	shelf->made_folder = !mkdir(shelf->path, 0777);
	if (!shelf->made_folder && errno != EEXIST)
		return -errno;

	AUTO_CLOSE int folder = open(shelf->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder < 0 || flock(folder, LOCK_EX | LOCK_NB) ||
	    faccessat(folder, ".", W_OK, AT_EACCESS))
		return -errno;
	shelf->folder = TAKE_FD(folder);
	return 0;
}

// A crash of the machine may leave one of our files empty or full of zeros, and a kill may cut the
// draft anywhere.
static bool is_ours(const struct shelf *shelf, const char *name, struct stat *status)
{
	uint64_t number = trace_file_number(name);
	bool is_draft = !strcmp(name, TRACE_FOLDER_DRAFT);
	AUTO_CLOSE int fd =
		number || is_draft ? regular_file_open(shelf->folder, name, O_NOFOLLOW) : -1;
	char magic[TRACE_MAGIC_SIZE];
	ssize_t size = fd < 0 || fstat(fd, status) ? -1 : read(fd, magic, sizeof(magic));

	if (size >= 0 && !memcmp(magic, (char[TRACE_MAGIC_SIZE]){0}, (size_t)size))
		return true;
	if (size < 0 || memcmp(magic, TRACE_MAGIC, (size_t)size) != 0)
		return false;
	if (is_draft)
		return true;

	struct trace_reader *reader = trace_folder_open_file(shelf->folder, number);
	bool is_readable = reader;

	trace_reader_free(reader);
	return is_readable;
}

static int lowest_number_first(const void *left, const void *right)
{
	const struct shelved_file *a = left, *b = right;

	return (a->number > b->number) - (a->number < b->number);
}

static bool take_stock(struct shelf *shelf)
{
	struct dirent **entries = NULL;
	AUTO_FREE char *stranger = NULL;

	for (int count = scandirat(shelf->folder, ".", &entries, NULL, NULL); count > 0;) {
		AUTO_FREE struct dirent *entry = entries[--count];
		const char *name = entry->d_name;
		struct stat status;

		if (stranger || !strcmp(name, ".") || !strcmp(name, "..") ||
		    !strcmp(name, "lost+found"))
			continue;
		if (!is_ours(shelf, name, &status))
			stranger = xstrdup(name);
		else if (trace_file_number(name))
			vec_push(&shelf->files, {trace_file_number(name), (uint64_t)status.st_size,
						 status.st_ino});
	}
	free(entries);
	if (stranger) {
		log_error("%s has %s, which is no file of `memtrack watch`; move that away, or "
			  "name an empty or new folder with -o",
			  shelf->path, stranger);
		return false;
	}
	if (shelf->files.count)
		qsort(shelf->files.items, shelf->files.count, sizeof(struct shelved_file),
		      lowest_number_first);
	vec_for_each (file, &shelf->files) {
		shelf->used += room_for(file->size);
		shelf->last_number = file->number;
	}
	unlinkat(shelf->folder, TRACE_FOLDER_DRAFT, 0);
	return true;
}

bool shelf_open(struct shelf *shelf, const char *path, uint64_t keep, const struct user *user)
{
	*shelf = (struct shelf){path, user, keep, .folder = -1, .newest = -1};

	WITH_USERS_RIGHTS(shelf);
	int error = take_folder(shelf);

	if (error == -EWOULDBLOCK)
		log_error(
			"another `memtrack watch` is writing to %s; end that one, or name another "
			"folder with -o",
			path);
	else if (error)
		log_error("cannot write in the folder %s: %s; name another with -o", path,
			  strerror(-error));
	return !error && take_stock(shelf);
}

void shelf_open_in_memory(struct shelf *shelf, uint64_t keep)
{
	static const struct user self;

	*shelf = (struct shelf){"memory",    &self, keep, .folder = -1, .is_in_memory = true,
				.newest = -1};
}

void shelf_close(struct shelf *shelf)
{
	WITH_USERS_RIGHTS(shelf);

	if (shelf->made_folder && shelf->folder >= 0 && !shelf->files.count)
		rmdir(shelf->path);
	cleanup_close(&shelf->newest);
	cleanup_close(&shelf->folder);
	vec_free(&shelf->files);
}

// The newest is never deleted. Returns whether there was another.
static bool delete_oldest(struct shelf *shelf)
{
	if (shelf->files.count < 2)
		return false;

	WITH_USERS_RIGHTS(shelf);
	struct shelved_file *oldest = shelf->files.items;
	struct trace_file_name name = trace_file_name(oldest->number);
	struct stat status;

	// Someone may have put another file in its place.
	if (!fstatat(shelf->folder, name.text, &status, AT_SYMLINK_NOFOLLOW) &&
	    status.st_ino == oldest->inode && (uint64_t)status.st_size == oldest->size)
		unlinkat(shelf->folder, name.text, 0);
	shelf->used -= room_for(oldest->size);
	memmove(oldest, oldest + 1, --shelf->files.count * sizeof(*oldest));
	return true;
}

static bool make_room(struct shelf *shelf, uint64_t bytes)
{
	while (shelf->used + bytes + SPARE_BYTES > shelf->keep || shelf->files.count > MOST_FILES)
		if (!delete_oldest(shelf))
			return false;
	return true;
}

static bool frees_disk_space(struct shelf *shelf, int error)
{
	if ((error != ENOSPC && error != EDQUOT) || !delete_oldest(shelf))
		return false;
	if (!TAKE(shelf->said_full, true))
		log_warning("the disk of %s is full, so old detail is deleted before --keep is "
			    "reached; make room, or lower --keep",
			    shelf->path);
	return true;
}

// Moves `*size` on by what was written.
static int write_all(struct shelf *shelf, int fd, const byte_buffer *bytes, uint64_t *size)
{
	for (size_t done = 0; done < bytes->count;) {
		ssize_t written = write(fd, bytes->items + done, bytes->count - done);
		int error = written < 0 ? errno : 0;

		if (error && error != EINTR && !frees_disk_space(shelf, error))
			return -error;
		done += (size_t)MAX(written, 0);
		*size += (uint64_t)MAX(written, 0);
	}
	return 0;
}

static void set_newest_size(struct shelf *shelf, uint64_t size)
{
	struct shelved_file *newest = &shelf->files.items[shelf->files.count - 1];

	shelf->used += room_for(size) - room_for(TAKE(newest->size, size));
}

static int append(struct shelf *shelf, const byte_buffer *bytes)
{
	uint64_t size = shelf->files.items[shelf->files.count - 1].size;
	int error = write_all(shelf, shelf->newest, bytes, &size);

	set_newest_size(shelf, size);
	return error;
}

int shelf_append(struct shelf *shelf, const byte_buffer *bytes)
{
	uint64_t size = shelf->files.items[shelf->files.count - 1].size;

	return make_room(shelf, room_for(size + bytes->count) - room_for(size))
		       ? append(shelf, bytes)
		       : -EFBIG;
}

static int open_draft(struct shelf *shelf)
{
	WITH_USERS_RIGHTS(shelf);
	struct stat status;

	if (shelf->is_in_memory) {
		int fd = memfd_create("memtrack trace", MFD_CLOEXEC);

		return fd < 0 ? -errno : fd;
	}
	// Someone may have deleted the whole folder.
	if (shelf->folder < 0 || fstat(shelf->folder, &status) || !status.st_nlink) {
		int error = take_folder(shelf);

		if (error)
			return error;
	}

	int fd = openat(shelf->folder, TRACE_FOLDER_DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			0666);

	return fd < 0 ? -errno : fd;
}

// Gives the draft its name, or else deletes it.
static int publish_draft(struct shelf *shelf, int error)
{
	WITH_USERS_RIGHTS(shelf);
	struct trace_file_name name = trace_file_name(shelf->last_number + 1);
	struct stat status;

	if (shelf->is_in_memory)
		return error;
	// The next attempt passes over a name that someone else has taken.
	if (!error && !fstatat(shelf->folder, name.text, &status, AT_SYMLINK_NOFOLLOW)) {
		shelf->last_number++;
		error = -EEXIST;
	}
	if (!error && renameat(shelf->folder, TRACE_FOLDER_DRAFT, shelf->folder, name.text))
		error = -errno;
	if (error)
		unlinkat(shelf->folder, TRACE_FOLDER_DRAFT, 0);
	return error;
}

int shelf_add(struct shelf *shelf, const byte_buffer *start, const byte_buffer *ending)
{
	struct stat status = {0};
	uint64_t size = 0;
	int opened;

	// A file from a run with a larger --keep may be in the way until this one is there.
	make_room(shelf, room_for(start->count));
	while ((opened = open_draft(shelf)) < 0)
		if (!frees_disk_space(shelf, -opened))
			return opened;

	AUTO_CLOSE int fd = opened;

	sink_mark_as_written(fd);
	fstat(fd, &status);

	int error = publish_draft(shelf, write_all(shelf, fd, start, &size));

	if (error)
		return error;
	if (shelf->newest >= 0)
		append(shelf, ending);
	cleanup_close(&shelf->newest);
	shelf->newest = TAKE_FD(fd);
	shelf->used += room_for(size);
	vec_push(&shelf->files, {++shelf->last_number, size, status.st_ino});
	make_room(shelf, 0);
	return 0;
}

bool shelf_has_lost_newest(const struct shelf *shelf)
{
	struct stat status;

	return !shelf->is_in_memory && !fstat(shelf->newest, &status) && !status.st_nlink;
}

bool shelf_cut_back(struct shelf *shelf, uint64_t size, uint64_t wanted)
{
	if (shelf->files.count != 1 ||
	    room_for(size) + room_for(wanted) > room_for(shelf->files.items->size) ||
	    ftruncate(shelf->newest, (off_t)size))
		return false;
	set_newest_size(shelf, size);
	return true;
}

struct trace_reader *shelf_read(const struct shelf *shelf, uint64_t number)
{
	WITH_USERS_RIGHTS(shelf);

	return trace_folder_open_file(shelf->folder, number);
}

int shelf_open_newest(const struct shelf *shelf)
{
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", shelf->newest);

	return open(path, O_RDONLY | O_CLOEXEC);
}
