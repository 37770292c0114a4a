// The verifier accepts all of these. Their hooks decide.
#include "common.h"

EMPTY_PROGRAM("kprobe/vfs_read", kprobe)
EMPTY_PROGRAM("kretprobe/no_such_function", kprobe_gone)
// The kernel has this function, and forbids a probe on it.
EMPTY_PROGRAM("kprobe/notify_die", kprobe_forbidden)
EMPTY_PROGRAM("kprobe/veth_xmit", kprobe_in_module)
EMPTY_PROGRAM("fentry/veth_xmit", fentry_in_module)
EMPTY_PROGRAM("kprobe.multi/vfs_rea?", kprobes)
EMPTY_PROGRAM("kprobe.multi/no_such_*", kprobes_gone)
EMPTY_PROGRAM("ksyscall/openat", system_call)
EMPTY_PROGRAM("ksyscall/no_such_call", system_call_gone)
EMPTY_PROGRAM("tp/sched/sched_process_fork", tracepoint)
EMPTY_PROGRAM("tp/sched/no_such_event", tracepoint_gone)
EMPTY_PROGRAM("tp/sunrpc/rpc_task_begin", tracepoint_in_module)
EMPTY_PROGRAM("raw_tp/no_such_event", raw_tracepoint_gone)
EMPTY_PROGRAM("lsm/file_open", security)
EMPTY_PROGRAM("tcx/ingress", tcx) // Linux 6.6
EMPTY_PROGRAM("tc/ingress", tc_or_tcx)
EMPTY_PROGRAM("netkit/primary", netkit)          // Linux 6.7
EMPTY_PROGRAM("sk_skb/verdict", socket_verdict)  // Linux 5.13
EMPTY_PROGRAM("sk_reuseport/migrate", migration) // Linux 5.14
EMPTY_PROGRAM("sk_skb/stream_verdict", stream_verdict)
EMPTY_PROGRAM("kprobe/veth:veth_xmit", kprobe_with_colon)
EMPTY_PROGRAM("kretprobe/vfs_read+5", return_with_offset)
EMPTY_PROGRAM("kprobe/vfs_read+1", inside_an_instruction)
EMPTY_PROGRAM("tp/sched_switch", no_category)
EMPTY_PROGRAM("raw_tp.w/sched_switch", writable)

SEC("tp/sched/sched_process_fork")
int past_the_fields(const unsigned long *fields)
{
	return fields[100] != 0;
}

// If this ran, it would end the loader.
SEC("tp/raw_syscalls/sys_exit")
int never_runs(void *context __attribute__((unused)))
{
	bpf_send_signal(9);
	return 0;
}
