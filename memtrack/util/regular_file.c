#include "util/regular_file.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "util/base.h"

int regular_file_open(int root, const char *path, int flags)
{
	struct open_how how = {(uint64_t)(flags | O_PATH | O_CLOEXEC),
			       .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
	AUTO_CLOSE int place = root == AT_FDCWD
				       ? open(path, (int)how.flags)
				       : (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
	AUTO_FREE char *same = xasprintf("/proc/self/fd/%d", place);
	struct stat status;

	return place >= 0 && !fstat(place, &status) && S_ISREG(status.st_mode)
		       ? open(same, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
		       : -1;
}
