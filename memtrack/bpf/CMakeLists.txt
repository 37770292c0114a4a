include(BpfSkeleton)
memtrack_component(bpf USES util record allocators PACKAGES libbpf)
target_link_libraries(memtrack_bpf PUBLIC Threads::Threads)
memtrack_bpf_skeleton(memtrack_bpf probes kernel/probes.bpf.c)
