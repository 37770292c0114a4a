memtrack_component(inject USES record)
