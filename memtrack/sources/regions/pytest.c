#include "sources/regions/pytest.h"

#include <fcntl.h>

#include "util/log.h"

#define PLUGIN "pytest_memtrack"

extern const char asset_pytest_memtrack_py[];

bool pytest_plugin_offer(struct recording *recording, const char *folder)
{
	const char *others = getenv("PYTEST_PLUGINS") ?: "";
	AUTO_FREE char *plugins = xasprintf("%s%s" PLUGIN, others, *others ? "," : "");
	AUTO_FREE char *path = xasprintf("%s/" PLUGIN ".py", folder);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || dprintf(fd, "%s", asset_pytest_memtrack_py) < 0) {
		log_error("cannot write pytest's plugin to %s: %m; set TMPDIR to another folder",
			  path);
		return false;
	}
	lifecycle_extend_variable(recording, "PYTHONPATH", folder);
	lifecycle_set_variable(recording, "PYTEST_PLUGINS", plugins);
	lifecycle_set_variable(recording, "MEMTRACK_PYTEST", "1");
	return true;
}
