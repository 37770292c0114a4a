# shellcheck shell=bash
# Kernels for the VM cells. A kernel's folder holds vmlinuz and modules/, whose files are
# numbered in the order that they load.

guest_modules=(virtio_pci virtio_blk virtio_console crc32c ext4 overlay)

# collect_modules TREE FOLDER: what the guest needs of an unpacked package's modules, if any.
collect_modules() {
	local base=$1 folder=$2 release module name count=10
	mkdir -p "$folder/modules"
	[[ -d $base/lib/modules ]] || base=$base/usr
	[[ -d $base/lib/modules ]] || return 0
	release=$(basename "$base"/lib/modules/*)
	depmod -b "$base" "$release" 2>/dev/null
	while read -r module; do
		name=${module##*/}
		case $module in
		*.xz) xz -dc "$module" ;;
		*.zst) zstd -qdc "$module" ;;
		*.gz) gzip -dc "$module" ;;
		*) cat "$module" ;;
		esac >"$folder/modules/$((count++))-${name%.ko*}.ko"
	done < <(modprobe -C /dev/null -d "$base" -S "$release" -qa --show-depends "${guest_modules[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
}

# unpack_kernel DEB... FOLDER
unpack_kernel() {
	local folder=${!#} deb image
	for deb in "${@:1:$#-1}"; do
		mkdir -p "$folder/tree"
		dpkg-deb -x "$deb" "$folder/tree"
	done
	image=$(find "$folder/tree" -type f -name 'vmlinuz*' -print -quit)
	[[ -n $image ]] || die "${*:1:$#-1}: no kernel image inside; name the package that holds vmlinuz"
	install -m 644 "$image" "$folder/vmlinuz"
	collect_modules "$folder/tree" "$folder"
	rm -rf "$folder/tree"
}

# download_kernel SUITE ARCH FOLDER. Exact versions leave the archive, so the meta-package decides.
download_kernel() {
	local suite=$1 arch=$2 folder=$3 image
	say "downloading the $arch kernel of $suite"
	archive_open "$suite" "$arch"
	image=$(archive_dependency "linux-image-cloud-$(debian_arch "$arch")" '^linux-image-')
	[[ -n $image ]] || die "$suite has no cloud kernel for $arch"
	# From 7.x, the image and the modules are packages of their own.
	local packages
	read -ra packages <<<"$image $(archive_dependency "$image" '^linux-binary-') \
		$(archive_dependency "$image" '^linux-modules-')"
	(cd "$folder" && quietly archive_apt apt-get download "${packages[@]}")
	unpack_kernel "$folder"/*.deb "$folder"
	rm "$folder"/*.deb
}

# import_kernel FILE... FOLDER: a user's own image, or the packages of one.
import_kernel() {
	if [[ $1 == *.deb ]]; then
		unpack_kernel "$@"
	else
		install -m 644 "$1" "${!#}/vmlinuz"
		mkdir "${!#}/modules"
	fi
}
