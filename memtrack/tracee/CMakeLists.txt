memtrack_component(tracee USES util record)
