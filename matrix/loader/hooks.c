// A function can be in the kernel's symbols or BTF and still take no probe, so the only sure test
// is to attach. The user's program must not run, because it could end the loader or the guest. A
// stand-in that does nothing takes over its descriptor, and libbpf attaches that.
#include "hooks.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fnmatch.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "perf_hooks.h"

enum {
	LOOPBACK_INDEX = 1,
};

// For a program whose loader chooses the function. Every kernel has this one.
static const char *or_any_function(const char *hook)
{
	return *hook ? hook : "vfs_read";
}

static struct bpf_link *attach_kprobe(const struct bpf_program *program, const char *hook,
				      bool on_return)
{
	size_t length = strcspn(or_any_function(hook), "+");
	char *function = strndup(or_any_function(hook), length);
	LIBBPF_OPTS(bpf_kprobe_opts, options, .retprobe = on_return);

	if (*hook && hook[length])
		options.offset = strtoul(hook + length, NULL, 0);
	struct bpf_link *link = bpf_program__attach_kprobe_opts(program, function, &options);

	free(function);
	return link;
}

static struct bpf_link *attach_syscall(const struct bpf_program *program, const char *hook,
				       bool on_return)
{
	LIBBPF_OPTS(bpf_ksyscall_opts, options, .retprobe = on_return);

	return bpf_program__attach_ksyscall(program, *hook ? hook : "read", &options);
}

static struct bpf_link *attach_kprobes(const struct bpf_program *program, const char *hook,
				       bool on_return)
{
	bool session = bpf_program__expected_attach_type(program) == BPF_TRACE_KPROBE_SESSION;
	LIBBPF_OPTS(bpf_kprobe_multi_opts, options, .retprobe = on_return, .session = session);

	return bpf_program__attach_kprobe_multi_opts(program, or_any_function(hook), &options);
}

// The file that the section names is not in the guest, so the loader probes its own ELF header.
static struct bpf_link *attach_uprobes(const struct bpf_program *program,
				       const char *hook __attribute__((unused)), bool on_return)
{
	bool session = bpf_program__expected_attach_type(program) == BPF_TRACE_UPROBE_SESSION;
	const unsigned long offset = 0;
	LIBBPF_OPTS(bpf_uprobe_multi_opts, options, .offsets = &offset, .cnt = 1,
		    .retprobe = on_return, .session = session);

	return bpf_program__attach_uprobe_multi(program, getpid(), "/proc/self/exe", NULL,
						&options);
}

static struct bpf_link *attach_raw_tracepoint(const struct bpf_program *program, const char *hook,
					      bool on_return __attribute__((unused)))
{
	return bpf_program__attach_raw_tracepoint(program, *hook ? hook : "sched_process_exit");
}

static struct bpf_link *attach_tcx(const struct bpf_program *program,
				   const char *hook __attribute__((unused)),
				   bool on_return __attribute__((unused)))
{
	return bpf_program__attach_tcx(program, LOOPBACK_INDEX, NULL);
}

static struct bpf_link *attach_trampoline(const struct bpf_program *program,
					  const char *hook __attribute__((unused)),
					  bool on_return __attribute__((unused)))
{
	return bpf_program__attach_trace(program);
}

static const struct kind {
	const char *pattern;
	struct bpf_link *(*attach)(const struct bpf_program *, const char *hook, bool on_return);
} kinds[] = {
	{"k*probe", attach_kprobe},
	{"k*syscall", attach_syscall},
	{"k*probe.*", attach_kprobes},
	{"u*probe.multi*", attach_uprobes},
	{"uprobe.session*", attach_uprobes},
	{"raw_t*", attach_raw_tracepoint},
	{"tcx", attach_tcx},
	{"fentry*", attach_trampoline},
	{"fexit*", attach_trampoline},
	{"fmod_ret*", attach_trampoline},
	{"fsession*", attach_trampoline},
	{"lsm", attach_trampoline},
	{"lsm.s", attach_trampoline},
	// A kernel that loads one of these has its hook.
	{"xdp*", NULL},
	{"tc", NULL},
	{"classifier", NULL},
	{"action", NULL},
	{"socket", NULL},
	{"syscall", NULL},
	{"perf_event", NULL},
	{"tp_btf", NULL},
	{"iter*", NULL},
	{0},
};

// An LSM program also attaches when BPF is not among the security modules, but then it never runs.
static bool bpf_is_a_security_module(void)
{
	char names[512] = "";
	FILE *file = fopen("/sys/kernel/security/lsm", "r");
	bool found = file && fgets(names, sizeof(names), file) && strstr(names, "bpf");

	if (file)
		fclose(file);
	return found;
}

static int load_stand_in(const struct bpf_program *program, const struct bpf_prog_info *info)
{
	const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
					       {.code = BPF_JMP | BPF_EXIT}};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .attach_btf_id = info->attach_btf_id,
		    .expected_attach_type = bpf_program__expected_attach_type(program));

	if (info->attach_btf_id)
		options.attach_btf_obj_fd = bpf_btf_get_fd_by_id(info->attach_btf_obj_id);
	return bpf_prog_load(bpf_program__type(program), NULL, "GPL", return_zero, 2, &options);
}

// The map holds no socket, so the program cannot run.
static int check_socket_map(const struct bpf_program *program)
{
	int map = bpf_map_create(BPF_MAP_TYPE_SOCKMAP, NULL, sizeof(int), sizeof(int), 1, NULL);

	if (map < 0)
		return map;
	int error = bpf_prog_attach(bpf_program__fd(program), map,
				    bpf_program__expected_attach_type(program), 0);

	close(map);
	return error;
}

// A kernel that has netkit gets as far as seeing that the loopback is another kind of device.
static int check_netkit(const struct bpf_program *program)
{
	struct bpf_link *link = bpf_program__attach_netkit(program, LOOPBACK_INDEX, NULL);
	int error = link || errno == ENXIO ? 0 : -errno;

	bpf_link__destroy(link);
	return error;
}

// Older kernels ignore this attach type. It came together with the field that is read here.
static int check_migration(void)
{
	const struct bpf_insn reads_field[] = {
		{.code = BPF_LDX | BPF_MEM | BPF_DW,
		 .src_reg = BPF_REG_1,
		 .off = offsetof(struct sk_reuseport_md, migrating_sk)},
		{.code = BPF_ALU64 | BPF_MOV | BPF_K},
		{.code = BPF_JMP | BPF_EXIT}};
	int fd = bpf_prog_load(BPF_PROG_TYPE_SK_REUSEPORT, NULL, "GPL", reads_field, 3, NULL);

	return fd < 0 ? -EOPNOTSUPP : close(fd);
}

int hook_check(struct bpf_program *program, const char *kind, const char *hook)
{
	const struct kind *found = kinds;
	struct bpf_prog_info info = {0};
	__u32 size = sizeof(info);

	if (bpf_program__type(program) == BPF_PROG_TYPE_LSM && !bpf_is_a_security_module())
		return -ENODEV;
	if (bpf_program__type(program) == BPF_PROG_TYPE_PERF_EVENT && *hook)
		return perf_check_counter(hook);
	if (bpf_program__type(program) == BPF_PROG_TYPE_TRACEPOINT && *hook)
		return perf_check_tracepoint(hook, bpf_program__fd(program),
					     load_stand_in(program, &info));
	if (bpf_program__expected_attach_type(program) == BPF_SK_REUSEPORT_SELECT_OR_MIGRATE)
		return check_migration();
	if (strcmp(kind, "netkit") == 0)
		return check_netkit(program);
	if (bpf_program__expected_attach_type(program)) {
		if (strcmp(kind, "sk_skb") == 0 || strcmp(kind, "sk_msg") == 0)
			return check_socket_map(program);
		// "tc/ingress" is a name for "tcx/ingress", but bpf_tc_attach takes it without tcx.
		if (strcmp(kind, "tc") == 0)
			return hook_check(program, "tcx", hook) ? HOOK_NOT_TRIED : 0;
	}
	while (found->pattern && fnmatch(found->pattern, kind, 0) != 0)
		found++;
	if (!found->attach)
		return found->pattern ? 0 : HOOK_NOT_TRIED;
	int error = bpf_prog_get_info_by_fd(bpf_program__fd(program), &info, &size);

	// Older kernels do not tell the function's id. The verifier has found the function, though.
	if (error || (found->attach == attach_trampoline && !info.attach_btf_id))
		return error ?: HOOK_NOT_TRIED;
	int stand_in = load_stand_in(program, &info);

	if (stand_in < 0 || dup2(stand_in, bpf_program__fd(program)) < 0)
		return -errno;
	close(stand_in);
	struct bpf_link *link = found->attach(program, hook, strstr(kind, "ret") != NULL);

	error = link ? 0 : -errno;
	bpf_link__destroy(link);
	return error;
}
