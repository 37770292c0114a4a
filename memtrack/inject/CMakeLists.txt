memtrack_component(inject USES util record symbols tracee)
