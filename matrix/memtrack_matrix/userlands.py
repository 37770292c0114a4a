"""The guests' userlands. Each is a folder with root/, and root.img, an ext4 disk of the same."""

from collections.abc import Sequence
from pathlib import Path

from .archive import Archive, short_hash
from .host import ARCH, REPO, cached, output_of, rows_of, say

# What guest/supervise and guest/job use. busybox stands in for those that no package brought.
APPLETS = "awk cat cp grep kill ln mkdir mount poweroff seq sh sleep sync tar umount uname".split()


def make_disk(folder: Path, image: Path, spare_mib: int) -> None:
    used_mib = int(output_of("du", "-sm", "--apparent-size", folder).split()[0])
    options = "-qF -t ext4 -b 4096 -O ^has_journal,^metadata_csum,^uninit_bg".split()
    output_of("mke2fs", *options, "-d", folder, image, f"{used_mib * 5 // 4 + spare_mib}M")


def get(name: str, archive: Archive, packages: Sequence[str]) -> Path:
    def make(folder: Path) -> None:
        root = folder / "root"
        say(f"unpacking a userland of {archive.suite} for {archive.arch}")
        with archive.open() as apt:
            apt.unpack(packages, root)
        for path in ("dev", "etc", "proc", "sys", "root", "payload", "tmp", "var/tmp", "run"):
            (root / path).mkdir(parents=True, exist_ok=True)
        for path in ("tmp", "var/tmp"):
            (root / path).chmod(0o1777)
        (root / "etc/passwd").write_text(
            "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"
        )
        (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
        for applet in (root / "usr/bin" / name for name in APPLETS):
            if not applet.exists():
                applet.symlink_to("busybox")
        make_disk(root, folder / "root.img", 2048)

    # Checkouts that want different packages then share the cache without undoing each other's work.
    return cached(
        f"userlands/{name}-{archive.arch}-{short_hash(packages)}", " ".join(packages), make
    )


def listed(path: Path) -> list[str]:
    return ["".join(row) for row in rows_of(path)]


def for_suite(arch: str, extra_packages: Sequence[str] = ()) -> Path:
    """Debian 12. For a foreign architecture it is also the cross compilers' sysroot."""
    packages = listed(REPO / "matrix/guest/packages.txt")
    if arch != ARCH:
        packages += listed(REPO / "matrix/guest/sysroot.txt")
        for path in REPO.glob("packages/build*.txt"):
            packages += [name for name in listed(path) if name.endswith("-dev")]
    return get("suite", Archive("bookworm", arch), sorted({*packages, *extra_packages}))
