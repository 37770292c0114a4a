"""The studies: every measurement that is not one workload under each tool."""

from . import holding, modes, reading, recording, watching
from .workloads import WORKLOADS

# The first ones compare the chosen tools. The others name their own commands.
TOOL_STUDIES = [recording.startup, recording.allocators, recording.bystanders, recording.length]
TOOL_STUDIES += [recording.processes]
OWN_STUDIES = [modes.leaks, modes.memray, modes.sampling, reading.reading, reading.features]
OWN_STUDIES += [holding.holders]
OWN_STUDIES += [watching.watched_redis, watching.watch_soak, watching.watch_folder]
STUDIES = {study.__name__: study for study in TOOL_STUDIES + OWN_STUDIES}
PARTS = [*WORKLOADS, *STUDIES]
