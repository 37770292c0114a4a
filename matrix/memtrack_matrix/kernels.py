"""Kernels for the VMs. A kernel's folder holds vmlinuz, config if it came with one, and modules/,
whose files are numbered in the order that they load."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .archive import Apt
from .cells import Cell
from .host import Failure, attempt, cached, output_of, say

GUEST_MODULES = "virtio_pci virtio_blk virtio_console crc32c ext4 overlay".split()
DECOMPRESSORS = {".xz": "xz", ".zst": "zstd", ".gz": "gzip"}
# What a kernel may be split into. Ubuntu's linux-modules-extra holds no driver that a guest needs.
PARTS = ("linux-image-", "linux-binary-", "linux-base-", "linux-modules-")


def collect_modules(tree: Path, folder: Path) -> None:
    """Copies what the guest needs of an unpacked package's modules, if it has any."""
    for base in (tree, tree / "usr"):
        for release in base.glob("lib/modules/*"):
            output_of("depmod", "-b", base, release.name)
            options = ["-C", "/dev/null", "-d", str(base), "-S", release.name, "--show-depends"]
            lines = attempt(["modprobe", *options, "-qa", *GUEST_MODULES]).stdout.splitlines()
            paths = (Path(line[7:].strip()) for line in lines if line.startswith("insmod "))
            for number, path in enumerate(dict.fromkeys(paths), 10):
                copy = folder / f"{number}-{path.name.partition('.ko')[0]}.ko"
                if path.suffix in DECOMPRESSORS:
                    unpack = [DECOMPRESSORS[path.suffix], "-dc", str(path)]
                    copy.write_bytes(subprocess.check_output(unpack))
                else:
                    shutil.copyfile(path, copy)


def unpack(debs: Sequence[Path], folder: Path) -> None:
    tree = folder / "tree"
    for deb in debs:
        output_of("dpkg-deb", "-x", deb, tree)
    images = [path for path in tree.rglob("vmlinuz*") if path.is_file()]
    if not images:
        names = ", ".join(deb.name for deb in debs)
        raise Failure(f"{names}: no kernel image inside; name the package that holds vmlinuz")
    shutil.copyfile(images[0], folder / "vmlinuz")
    for config in [*tree.glob("boot/config-*"), *tree.glob("usr/lib/modules/*/config")]:
        if config.is_file():
            shutil.copyfile(config, folder / "config")
    (folder / "modules").mkdir()
    collect_modules(tree, folder / "modules")
    shutil.rmtree(tree)


def packages_of(apt: Apt, name: str) -> list[str]:
    """Exact versions leave an archive, so a meta-package leads to the current one's parts."""
    if not apt.version(name):
        raise Failure(f"{apt.archive.suite} has no package named {name}")
    packages = [name]
    for package in packages:
        for part in apt.dependencies(package):
            if part.startswith(PARTS) and "-extra-" not in part and part not in packages:
                packages.append(part)
    return packages


def download(cell: Cell) -> Path:
    def make(folder: Path) -> None:
        say(f"downloading {cell.kernel} of {cell.archive.suite}")
        with cell.archive.open() as apt:
            apt.download(packages_of(apt, cell.kernel), folder)
        debs = sorted(folder.glob("*.deb"))
        unpack(debs, folder)
        for deb in debs:
            deb.unlink()

    return cached(f"kernels/{cell.archive.name}-{cell.kernel}", " ".join(GUEST_MODULES), make)


def import_own(files: Sequence[Path], folder: Path) -> Path:
    """A user's own image, or the packages of one."""
    folder.mkdir()
    if files[0].suffix == ".deb":
        unpack(files, folder)
    else:
        shutil.copyfile(files[0], folder / "vmlinuz")
        (folder / "modules").mkdir()
    return folder
