memtrack_component(cpu USES record)
