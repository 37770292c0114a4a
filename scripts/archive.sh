# shellcheck shell=bash disable=SC2154
# Debian's archive, through apt with a state of our own: signatures are checked, and the host's
# sources, lists and architectures stay as they are.

keyring=/usr/share/keyrings/debian-archive-keyring.gpg

debian_arch() {
	case $1 in
	x86_64) echo amd64 ;;
	aarch64) echo arm64 ;;
	*) die "$1 is not a supported architecture; use x86_64 or aarch64" ;;
	esac
}

# MEMTRACK_MIRROR, else the host's Debian mirror, else the one that mmdebstrap would take.
debian_mirror() {
	local mirror=${MEMTRACK_MIRROR-}
	# shellcheck disable=SC2016
	[[ -n $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	# shellcheck disable=SC2016
	[[ -n $mirror ]] || mirror=$(mmdebstrap --quiet --mode=chrootless --variant=extract \
		--skip=check/chrootless --keyring="$keyring" \
		--setup-hook='cat "$1"/etc/apt/sources.list; false' bookworm /dev/null 2>/dev/null |
		grep -o 'https\?://[^ ]*' | sed -n 1p)
	[[ -n $mirror ]] || die "no Debian mirror is known here; name one in MEMTRACK_MIRROR"
	echo "$mirror"
}

# archive_open SUITE ARCH: fetches the package lists, for the functions below.
archive_open() {
	local suite=$1 arch mirror
	arch=$(debian_arch "$2")
	mirror=$(debian_mirror)
	archive=$cache/apt/$suite-$arch
	mkdir -p "$archive"/{lists/partial,archives/partial,none}
	echo "deb [signed-by=$keyring] $mirror $suite main" >"$archive/sources.list"
	: >"$archive/status"
	{
		# Proxies and the like still apply; the host's hooks do not.
		apt-config dump Acquire::http Acquire::https
		cat <<-EOF
			APT::Architecture "$arch";
			APT::Architectures { "$arch"; };
			APT::Install-Recommends "false";
			APT::Sandbox::User "$(id -un)";
			APT::Update::Error-Mode "any";
			Acquire::Languages "none";
			Acquire::Retries "3";
			Dir::Cache "$archive";
			Dir::State "$archive";
			Dir::State::status "$archive/status";
			Dir::Etc::main "/dev/null";
			Dir::Etc::parts "$archive/none";
			Dir::Etc::preferencesparts "$archive/none";
			Dir::Etc::sourcelist "$archive/sources.list";
			Dir::Etc::sourceparts "$archive/none";
		EOF
	} >"$archive/apt.conf"
	quietly archive_apt apt-get update
}

archive_apt() {
	APT_CONFIG=$archive/apt.conf "$@"
}

# archive_dependency PACKAGE REGEX: prints the first of PACKAGE's dependencies that matches.
archive_dependency() {
	archive_apt apt-cache depends --important "$1" | sed -n 's/.*Depends: //p' |
		{ grep -E "$2" || true; } | sed -n 1p
}

# archive_unpack FOLDER PACKAGE...: the packages (of "a|b", the first that exists) and all that
# they depend on. No script of theirs runs, so this needs neither root nor an emulator.
archive_unpack() {
	local root=$1 deb folder choices name names=()
	shift
	for choices; do
		for name in ${choices//|/ }; do
			[[ $choices == *'|'* && -z $(archive_apt apt-cache madison "$name") ]] || break
		done
		names+=("$name")
	done
	quietly archive_apt apt-get install --download-only -y "${names[@]}"
	mkdir -p "$root"
	for folder in bin sbin lib lib64; do
		mkdir -p "$root/usr/$folder"
		ln -sfn "usr/$folder" "$root/$folder"
	done
	for deb in "$archive"/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$root" --keep-directory-symlink \
			--exclude=./usr/share/{doc,man,locale,info}
		rm "$deb"
	done
	# An absolute link would lead a cross compiler to the host's libraries.
	local link target
	while IFS= read -r -d '' link && IFS= read -r -d '' target; do
		ln -sfn "$(realpath -ms --relative-to="${link%/*}" "$root$target")" "$link"
	done < <(find "$root" -type l -lname '/*' -printf '%p\0%l\0')
}

# cached FOLDER KEY COMMAND...: runs COMMAND with a new folder as its last argument and moves that
# to FOLDER, unless FOLDER was already made with KEY. Safe beside another run.
cached() {
	local folder=$1 key=$2
	shift 2
	[[ -f $folder/.key && $(<"$folder/.key") == "$key" ]] && return
	mkdir -p "${folder%/*}"
	(
		flock 9
		[[ -f $folder/.key && $(<"$folder/.key") == "$key" ]] && exit
		rm -rf "$folder.new"
		mkdir "$folder.new"
		"$@" "$folder.new"
		echo "$key" >"$folder.new/.key"
		rm -rf "$folder"
		mv "$folder.new" "$folder"
	) 9>"$cache/lock"
}
