"""What `--help` says after the options."""

RUN = """\
results:
  A run replaces the earlier results of its cells. Each has cell.json, output.log, kernel.log and
  cases.tsv, and whatever the VM left in /results, with guest- before any of those four names.
  The VM itself writes machine.txt, kernel, libc, status and tainted. The suite adds
  junit-ENGINE.xml, doctor.txt and verifier.tsv.

verdicts other than `passed`:
  unavailable        the kernel, the userland or a tool could not be had
  build-failure      memtrack or a fixture did not compile
  boot-failure       the guest or the container did not start
  panic, timeout     the guest's kernel panicked; it was still running at --timeout
  kernel-warning     the kernel logged a warning or a bug, or was tainted by one
  verifier-failure   one of memtrack's BPF programs was rejected
  over-budget        one took more than --budget allows
  test-failure       a test or the command failed, no test ran, or one skipped that may not
  crash, interrupted it ended without results
  QEMU now and then crashes an x86-64 guest that rewrites its own code. If a cell panics with
  "Oops: int3", run it again.

your own tests:
  --share leaves out sockets and pipes, and changes stay in the guest. In a VM, --guest-packages
  are unpacked, and their set-up scripts do not run. Choose a newer --guest-release, such as
  trixie or sid, for programs that need a newer glibc. A command that names memtrack or
  memtrack-conform implies --with-memtrack. Processes that it leaves running are killed.
  JUnit files may be nested, or reached by symbolic links. A case also fails if its status or
  result says anything but passed or skipped, or if CTest could not start it. A test that nextest
  passed on a retry passes. An .xml file that has no JUnit element is left alone.
  --shell starts in /payload/files, and has no deadline. `exit` ends it, and so does Ctrl-] x.
  What it leaves in /results goes to CELL/shell.
  For RHEL 9, --kernel needs kernel-core, kernel-modules-core and kernel-modules.

environment:
  MEMTRACK_ACCEL           tcg or kvm; by default KVM, if a trial boot under it succeeds
  MEMTRACK_ENGINE          podman or docker; by default podman, if it is installed
  MEMTRACK_MIRROR          Debian's mirror; by default the host's, or mmdebstrap's
  MEMTRACK_RETIRED_MIRROR  for Debian 11, once it has left that mirror
  MEMTRACK_UBUNTU_MIRROR   Ubuntu's mirror. Its cells need the package ubuntu-archive-keyring
  Packages are fetched with their signatures checked, through the host's proxies. To move to the
  newest kernels, delete ~/.cache/memtrack/kernels.
"""

VERIFY = """\
--cell, --cells, --kernel, --clang, --mcpu, --cflag and --set may be repeated.

compiling:
  Sources get --target=bpf -O2 -g and the cell's -D__TARGET_ARCH_. A clang that is not installed
  is unpacked from Debian into the cache, and one that lacks an --mcpu is left out for it. libbpf,
  the kernel's headers and vmlinux.h come from Debian unstable. To move to newer ones, delete
  ~/.cache/memtrack/userlands/loader-*. --set takes integers, booleans and enums, but not bit
  fields, as in debug=true or limits.sizes[2]=0x100.
  A file that is damaged or does not compile is one red row. If all are, the status is 2.
  In a clone, with no file and no --config, it checks memtrack's own programs.

kernels:
  Each --kernel that holds an image starts a column. Paths with only modules or a configuration go
  with the image before them. No other kernel is then booted unless --cell names it. If a kernel
  warns, panics or hangs, its column fails, and the reason names the program that it was at.

what is assumed:
  A map without a size gets 1,024 entries (a ring buffer: one page), 4-byte keys, and values of
  8 bytes (descriptors: 4; a stack trace: 992). A map of maps holds hash maps unless it says
  otherwise. Maps are not pinned. Other programs are left out of tail-call tables and struct_ops.
  A table that holds another type of program makes its user not-loaded, and a kprobe or tracepoint
  program in one need not have its hook. A freplace's target is a program that has the function,
  from the same object if possible. A hook with a wildcard loads no module. SEC("?...") programs
  are checked like any other.

hooks that are not checked:
  The file of a uprobe or USDT probe; the arguments of a raw_tp; the members of a struct_ops;
  programs for cgroups, netfilter and other kinds; fentry on Linux 5.10; tc/ingress without tcx.
  A perf_event program's `attach` is cpu-clock, task-clock, page-faults or context-switches; or,
  where the guest has them, cycles, instructions, cache-references, cache-misses or branch-misses.

JSON is a list with a row for each program, cell, compiler, instruction set and set of values:
  object, program    the file as it was named; the program, or empty for the whole file
  cell, kernel       the cell, and its kernel's release
  clang, mcpu        such as "19", and "v3" or "default"; null for an object
  values             the set from `try`, such as "verbose=1"
  verdict            ok, not-wanted, no-hook, rejected or not-loaded
  instructions, states, stack   the costs; null if the verifier did not run
  cause              file, header, section, symbol, map, target, hook (it is missing), attach (it
                     is misnamed, or the program does not fit it), load, verifier or vm
  message, source, log   the reason, the rejected line, and the log's last 30 lines
  assumed            lists under sizes, constants, modules, target, hook, tail, attach, arguments
  first_ok           if it fails only on older kernels, the first cell that takes it
  advice             TOML tables that could explain the failure
  baseline, baseline_verdict   the baseline's two costs and its verdict, or null
  over_baseline, known   whether a cost was exceeded; whether a failure is no worse than before
JUnit has a suite for each cell. A row that is not-wanted, or a known failure, is skipped.
"""
