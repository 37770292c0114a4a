memtrack_component(code USES util PACKAGES capstone)
