memtrack_component(trace USES util PACKAGES libzstd libxxhash)
