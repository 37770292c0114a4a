"""The guests' userlands. Each is a folder with root/, and root.img, an ext4 disk of the same."""

from collections.abc import Sequence
from pathlib import Path

from .archive import Archive, short_hash
from .disks import make_disk
from .host import ARCH, REPO, cached, rows_of, say

SUITE_RELEASE = "bookworm"
# What guest/init and guest/supervise use.
ALWAYS = ("busybox-static", "kmod", "libc-bin")
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost guest\n::1 localhost\n",
}


def get(name: str, archive: Archive, packages: Sequence[str]) -> Path:
    packages = sorted({*ALWAYS, *packages})

    def make(folder: Path) -> None:
        root = folder / "root"
        say(f"unpacking a userland of {archive.suite} for {archive.arch}")
        with archive.open() as apt:
            apt.unpack(packages, root)
        for path in ("dev", "etc", "proc", "sys", "root", "payload", "tmp", "var/tmp", "run"):
            (root / path).mkdir(parents=True, exist_ok=True)
        for path in ("tmp", "var/tmp"):
            (root / path).chmod(0o1777)
        for path, text in FILES.items():
            (root / path).write_text(text)
        make_disk(root, folder / "root.img", 2048)

    # Checkouts that want different packages then share the cache without undoing each other's work.
    folder = f"userlands/{name}-{archive.arch}-{short_hash(archive.suite, packages, FILES)}"
    return cached(folder, " ".join(packages), make)


def listed(path: Path) -> list[str]:
    return ["".join(row) for row in rows_of(path)]


def for_suite(arch: str, extra_packages: Sequence[str] = ()) -> Path:
    """Debian 12. For a foreign architecture it is also the cross compilers' sysroot."""
    packages = listed(REPO / "matrix/guest/packages.txt")
    if arch != ARCH:
        packages += listed(REPO / "matrix/guest/sysroot.txt")
        for path in REPO.glob("packages/build*.txt"):
            packages += [name for name in listed(path) if name.endswith("-dev")]
    return get("suite", Archive(SUITE_RELEASE, arch), sorted({*packages, *extra_packages}))


def for_commands(arch: str, release: str, extra_packages: Sequence[str] = ()) -> Path:
    """A small one, without the suite's allocators and runtimes."""
    packages = listed(REPO / "matrix/guest/commands.txt")
    return get("commands", Archive(release, arch), [*packages, *extra_packages])
