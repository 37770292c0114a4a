# shellcheck shell=bash disable=SC2154,SC2034
# The VM cells.

read_list() {
	sed 's/#.*//' "$@" | xargs
}

# make_userland ARCH PACKAGES FOLDER: FOLDER/root, and from it FOLDER/root.img.
make_userland() {
	local arch=$1 root=$3/root packages applet
	read -ra packages <<<"$2"
	say "unpacking a Debian 12 userland for $arch"
	archive_open bookworm "$arch"
	archive_unpack "$root" "${packages[@]}"
	mkdir -p "$root"/{dev,proc,sys,root,payload,tmp,var/tmp,run}
	chmod 1777 "$root/tmp" "$root/var/tmp"
	printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$root/etc/passwd"
	printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
	for applet in awk kill mount poweroff tar umount; do
		[[ -e $root/usr/bin/$applet ]] || ln -s busybox "$root/usr/bin/$applet"
	done
	make_disk "$root" "$3/root.img" 2048
}

# make_disk FOLDER IMAGE SPARE_MIB
make_disk() {
	quietly mke2fs -qF -t ext4 -b 4096 -O ^has_journal,^metadata_csum,^uninit_bg -d "$1" "$2" \
		"$(($(du -sm --apparent-size "$1" | cut -f1) * 5 / 4 + $3))M"
}

# Sets $userland.
get_userland() {
	local packages
	packages=$(read_list "$repo/matrix/guest/packages.txt")
	if [[ $1 != "$(uname -m)" ]]; then
		packages+=" $(read_list "$repo/matrix/guest/sysroot.txt")"
		packages+=" $(sed -n '/^[^#]*-dev$/{s/ //g;p}' "$repo"/packages/build*.txt | sort -u | xargs)"
	fi
	userland=$cache/userlands/$1
	cached "$userland" "$packages" make_userland "$1" "$packages"
}

# Sets $kernel.
get_kernel() {
	if ((${#kernel_files[@]})); then
		kernel=$scratch/kernel
		mkdir -p "$kernel"
		import_kernel "${kernel_files[@]}" "$kernel"
	else
		kernel=$cache/kernels/$release-$arch
		cached "$kernel" "${guest_modules[*]}" download_kernel "$release" "$arch"
	fi
}

make_initramfs() {
	local folder=$scratch/initramfs
	mkdir -p "$folder"/{dev,root}
	cp -r "$kernel/modules" "$userland/root/usr/bin/busybox" "$repo/matrix/guest/init" "$folder"
	(cd "$folder" && find . | cpio --quiet -o -H newc -R 0:0) >"$scratch/initrd"
}

unpack_emulator() {
	say "unpacking Debian 13's QEMU"
	archive_open trixie "$(uname -m)"
	archive_unpack "$1" qemu-system-x86
}

# Sets $emulator. Before 8.1, QEMU can keep a translation of the int3 that an x86 kernel puts in its
# own code while it patches it, and the guest then hangs or panics.
get_emulator() {
	local root=$cache/qemu version libraries
	emulator=("qemu-system-$arch")
	version=$("${emulator[@]}" --version | sed -n 's/^QEMU emulator version \([0-9.]*\).*/\1/p')
	if [[ $arch == x86_64 ]] && dpkg --compare-versions "$version" lt 8.1; then
		cached "$root" trixie unpack_emulator
		libraries=$root/usr/lib/$(uname -m)-linux-gnu
		emulator=(env "QEMU_MODULE_DIR=$libraries/qemu" "$libraries"/ld-linux-*.so.? --library-path "$libraries"
			"$root/usr/bin/qemu-system-$arch" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios")
	fi
}

# qemu_machine ACCELERATOR: sets $qemu to a command that boots the kernel.
qemu_machine() {
	local model=$cpu console=ttyS0 machine=pc
	[[ $1 == tcg ]] || model=host
	[[ $arch == x86_64 ]] || console=ttyAMA0 machine=virt,gic-version=max
	qemu=("${emulator[@]}" -nodefaults -display none -no-reboot -machine "$machine" -accel "$1"
		-cpu "$model" -smp "$guest_cpus" -m 6G -kernel "$kernel/vmlinuz")
	# Closing a probe waits for RCU. A guest that the host starves must not report lock-ups.
	command_line="console=$console panic=-1 oops=panic loglevel=6 printk.devkmsg=on mitigations=off"
	command_line+=" rcupdate.rcu_expedited=1 rcupdate.rcu_cpu_stall_suppress=1 nowatchdog"
	command_line+=" cryptomgr.notests no_timer_check tsc=reliable init_on_alloc=0"
}

# /dev/kvm may exist and not work, so boot the kernel as far as its complaint that it has no root.
choose_accelerator() {
	accelerator=${MEMTRACK_ACCEL:-tcg}
	[[ -z ${MEMTRACK_ACCEL-} && $arch == "$(uname -m)" && -w /dev/kvm ]] || return 0
	[[ $arch != x86_64 ]] || grep -qwE 'vmx|svm' /proc/cpuinfo || return 0
	qemu_machine kvm
	if timeout --foreground 10 "${qemu[@]}" -append "$command_line" -serial "file:$scratch/kvm.log" 2>/dev/null &&
		grep -q 'Kernel panic.*mount root' "$scratch/kvm.log"; then
		accelerator=kvm
	fi
}

# Linux 6.1 waits for a grace period, under a global lock, for each probe that closes. Its guests are
# mostly idle, so several share the suite.
count_guests() {
	guests=1
	[[ $release != bookworm || ${#filters[@]} != 0 || -n $own_command ]] || guests=4
	# On a small host, a guest's CPUs would spin waiting for each other.
	((guests <= $(nproc))) || guest_cpus=1
}

# boot_guest NUMBER: leaves what the guest sends back, and QEMU's status, in $scratch/NUMBER.
boot_guest() {
	local disk drives=() status=0
	mkdir "$scratch/$1"
	cd "$scratch/$1" || exit
	truncate -s 256M results.img
	ln -s "$userland/root.img" ../payload.img .
	for disk in root.img,snapshot=on payload.img,snapshot=on results.img; do
		drives+=(-drive "if=none,id=${disk%%.*},format=raw,cache=unsafe,file=$disk"
			-device "virtio-blk-pci,drive=${disk%%.*}")
	done
	((guests == 1)) || command_line+=" shard=$1/$guests"
	timeout --foreground -k 5 "$deadline" "${qemu[@]}" -append "$command_line" -initrd ../initrd \
		"${drives[@]}" -serial file:serial -chardev file,id=output,path=/dev/stdout \
		-device virtio-serial-pci -device virtserialport,chardev=output </dev/null 2>&1 |
		show_output || status=$?
	touch serial
	tr -d '\r' <serial >kernel.log
	tar -xf results.img --no-same-owner --no-overwrite-dir
	echo "$status" >ending
	rm ./*.img serial
}

# Runs the job in each guest, and gathers their results in $results.
run_guests() {
	local number folder file suffix
	cp "$repo/matrix/guest/supervise" "$payload"
	make_initramfs
	make_disk "$payload" "$scratch/payload.img" 256
	count_guests
	qemu_machine "$accelerator"
	# A pipeline, unlike background jobs, still hears Ctrl-C.
	boot_from() {
		if (($1 < guests)); then boot_guest "$1" >&3 | boot_from $(($1 + 1)); else (boot_guest "$1" >&3); fi
	}
	boot_from 1 3>&1
	cat "$scratch"/[0-9]/kernel.log >"$results/kernel.log"
	for ((number = 1; number <= guests; number++)); do
		folder=$scratch/$number
		judge_guest "$folder"
		for file in "$folder"/junit*.xml; do
			[[ ! -f $file ]] || mv "$file" "$results/$(basename "$file" .xml)${suffix-}.xml"
		done
		suffix=-$((number + 1))
		rm "$folder"/{kernel.log,ending}
		# One guest's failure must not be overwritten by the next one's success.
		((number == 1)) || [[ $(cat "$folder"/{verifier.status,status} 2>&1) != $'0\n0' ]] || continue
		rm -f "$results/status"
		cp "$folder"/* "$results"
	done
}

# Ends the cell if the guest itself went wrong, whatever its tests said.
judge_guest() {
	local log=$1/kernel.log line ending
	ending=$(<"$1/ending")
	if ! grep -q 'matrix: booted' "$log"; then
		tail -n 15 "$log" >&2
		conclude boot-failure "the guest did not reach its userland; see kernel.log"
	elif line=$(grep -m 1 -o 'Kernel panic.*' "$log"); then
		tail -n 40 "$log" >&2
		conclude panic "$line"
	elif ((ending == 124 || ending == 137)); then
		conclude timeout "still running after $deadline s"
	elif line=$(grep -m 1 -oE '(WARNING: (CPU|.* at )|BUG: |Oops|general protection fault,).*' "$log"); then
		conclude kernel-warning "$line"
	elif [[ ! -s $1/tainted ]]; then
		conclude crash "the guest ended without results (QEMU's status was $ending)"
	elif (($(<"$1/tainted") & (1 << 5 | 1 << 7 | 1 << 9))); then
		conclude kernel-warning "the kernel is tainted: $(<"$1/tainted")"
	fi
}

run_vm_cell() {
	failing_as unavailable "a tool is missing"
	require test-matrix "qemu-system-$arch" "$arch-linux-gnu-gcc" mke2fs cpio depmod
	failing_as unavailable "the kernel could not be had"
	get_kernel
	failing_as unavailable "QEMU could not be had"
	get_emulator
	failing_as unavailable "the userland could not be had"
	get_userland "$arch"
	failing_as build-failure "memtrack or the fixtures did not build"
	make_payload
	[[ -n $own_command ]] || add_cross_bundle
	failing_as boot-failure "QEMU could not be started"
	choose_accelerator
	write_job
	run_guests
	judge_job
}
