#include "sources/uprobes/features.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "record/options.h"
#include "sources/uprobes/links.h"
#include "sources/uprobes/token.h"

static int load_empty_program(enum bpf_attach_type attach_type)
{
	const struct bpf_insn return_zero[] = {
		{.code = BPF_ALU64 | BPF_MOV | BPF_K},
		{.code = BPF_JMP | BPF_EXIT},
	};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = attach_type);

	return bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", return_zero,
			     ARRAY_SIZE(return_zero), &options);
}

static bool probe_permitted(void)
{
	AUTO_CLOSE int program = load_empty_program(0);

	if (program == -EPERM && token_acquire())
		program = load_empty_program(0);
	return program >= 0;
}

static bool probe_btf(void)
{
	return !access("/sys/kernel/btf/vmlinux", R_OK);
}

static bool probe_ring_buffer(void)
{
	AUTO_CLOSE int map =
		bpf_map_create(BPF_MAP_TYPE_RINGBUF, NULL, 0, 0, (__u32)getpagesize(), NULL);

	return map >= 0;
}

static bool probe_perf_uprobes(void)
{
	return links_perf_type() >= 0;
}

// A folder cannot be probed, so this attaches nothing: only the way that it fails is of interest.
static int link_to_folder(pid_t pid)
{
	AUTO_CLOSE int program = load_empty_program(ATTACH_UPROBE_MULTI);
	const uint64_t offset = 0;
	AUTO_CLOSE int link =
		links_create_multi(&(struct link_request){program, "/", &offset, 1, .pid = pid});

	return link;
}

static bool probe_uprobe_multi(void)
{
	return link_to_folder(getpid()) == -EBADF;
}

// The change that mended the filter also made the kernel refuse a negative pid before all else.
static bool probe_multi_threads(void)
{
	return feature_present(FEATURE_UPROBE_MULTI) && link_to_folder(-2) == -EINVAL;
}

#ifdef __x86_64__
enum {
	SYS_URETPROBE = 335,
	REACHED = 42
};

static void exit_as_reached(MAYBE_UNUSED int signal)
{
	_exit(REACHED);
}

// Made from anywhere but the kernel's trampoline, the call raises SIGILL, if it gets that far.
static bool reaches_return_call(bool filtered)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_URETPROBE, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	pid_t child = fork();
	int status = 0;

	if (!child) {
		signal(SIGILL, exit_as_reached);
		prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
		if (filtered)
			prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			      &(struct sock_fprog){ARRAY_SIZE(rules), rules});
		syscall(SYS_URETPROBE);
		_exit(0);
	}
	return child > 0 && waitpid(child, &status, 0) == child && status == W_EXITCODE(REACHED, 0);
}

// The call came after uprobe_multi's filter was mended. Under a filter of its own, as in a
// container, memtrack cannot tell a kernel that lacks the call from one that filters it.
static bool probe_filtered_return(void)
{
	return feature_present(FEATURE_MULTI_THREADS) && !reaches_return_call(true) &&
	       (prctl(PR_GET_SECCOMP) > 0 || reaches_return_call(false));
}
#else
static bool probe_filtered_return(void)
{
	return false;
}
#endif

bool feature_present(enum feature feature)
{
	static bool (*const probes[FEATURE_COUNT])(void) = {
		[FEATURE_PERMITTED] = probe_permitted,
		[FEATURE_BTF] = probe_btf,
		[FEATURE_RING_BUFFER] = probe_ring_buffer,
		[FEATURE_PERF_UPROBES] = probe_perf_uprobes,
		[FEATURE_UPROBE_MULTI] = probe_uprobe_multi,
		[FEATURE_MULTI_THREADS] = probe_multi_threads,
		[FEATURE_FILTERED_RETURN] = probe_filtered_return,
	};
	static bool probed[FEATURE_COUNT], present[FEATURE_COUNT];

	if (!TAKE(probed[feature], true))
		present[feature] = probes[feature]();
	return present[feature];
}

bool features_choose_multi(unsigned int fallbacks)
{
	bool covers_threads =
		!(fallbacks & FALLBACK_THREAD_FILTER) && feature_present(FEATURE_MULTI_THREADS);

	return covers_threads && !(fallbacks & FALLBACK_PERF_LINKS);
}

const char *features_obstacle(unsigned int fallbacks)
{
	if (!feature_present(FEATURE_PERMITTED))
		return "this user may not load BPF programs; run it with sudo, or see `memtrack "
		       "setup`";
	if (!feature_present(FEATURE_RING_BUFFER))
		return "this kernel has no BPF ring buffer; use Linux 5.10 or later";
	if (!feature_present(FEATURE_BTF))
		return "/sys/kernel/btf/vmlinux is missing; mount /sys, or use a kernel built with "
		       "CONFIG_DEBUG_INFO_BTF";
	if (!features_choose_multi(fallbacks) && !feature_present(FEATURE_PERF_UPROBES))
		return "this kernel has no uprobes; mount /sys, or use a kernel built with "
		       "CONFIG_UPROBE_EVENTS";
	if (!features_choose_multi(fallbacks) && token_is_in_use())
		return "a BPF token allows only uprobe_multi links; use Linux 6.10 or later, "
		       "without --fallback";
	return NULL;
}
