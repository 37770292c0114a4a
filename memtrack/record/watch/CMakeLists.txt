memtrack_component(watch USES record)
