"""Kernels for the VMs. A kernel's folder holds:

vmlinuz
config                   if it came with one
lib/modules/RELEASE/     every module, not compressed, with depmod's indexes
modules.img              a disk of that folder, which the guest mounts in the same place
modules/                 those that the guest needs to reach its disks, numbered in loading order
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from . import kernel_files
from .archive import Apt
from .cells import Cell
from .disks import make_disk
from .host import Failure, attempt, cached, output_of, say
from .kernel_files import KernelFiles

BOOT_MODULES = "virtio_pci virtio_blk virtio_console crc32c ext4 overlay".split()
DECOMPRESSORS = {".xz": ["xz", "-df"], ".zst": ["zstd", "-dfq", "--rm"], ".gz": ["gzip", "-df"]}
# What a kernel may be split into. Ubuntu's linux-modules-extra has drivers for real hardware.
PARTS = ("linux-image-", "linux-binary-", "linux-base-", "linux-modules-")
# Raise it when the folder changes. Checkouts of different ages can then share a cache.
LAYOUT = 2


def copy_modules(files: KernelFiles, folder: Path) -> None:
    compressed = defaultdict(list)
    folder.mkdir()
    for place, source in files.modules.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / place)
        compressed[place.suffix].append(f"./{place}")
    for suffix, command in DECOMPRESSORS.items():
        if compressed[suffix]:
            output_of(*command, *compressed[suffix], cwd=folder)
    for name in kernel_files.MODULE_LISTS:
        (folder / name).touch()
    for path in files.module_lists:
        shutil.copyfile(path, folder / path.name)


def common_release(image: Path, modules: Path) -> str:
    """Modules of another release would not load, and the guest would only fail to boot."""
    releases = {kernel_files.release_of_image(image)} - {""}
    for module in modules.rglob("*.ko"):
        if found := re.search(rb"vermagic=([\w.+~-]+) ", module.read_bytes()):
            releases.add(found[1].decode())
    if len(releases) > 1:
        names = " and ".join(sorted(releases))
        raise Failure(f"the image and the modules are of {names}; give the parts of one kernel")
    return releases.pop() if releases else "unknown"


def collect_boot_modules(folder: Path, release: str) -> None:
    (folder / "modules").mkdir()
    options = ["-C", "/dev/null", "-d", str(folder), "-S", release, "--show-depends"]
    lines = attempt(["modprobe", *options, "-qa", *BOOT_MODULES]).stdout.splitlines()
    paths = (Path(line[7:].strip()) for line in lines if line.startswith("insmod "))
    for number, path in enumerate(dict.fromkeys(paths), 10):
        shutil.copyfile(path, folder / f"modules/{number}-{path.name}")


def assemble(paths: Sequence[Path], folder: Path) -> None:
    unpacked, staged = folder / "unpacked", folder / "staged"
    files = kernel_files.find(paths, unpacked)
    shutil.copyfile(files.images[0], folder / "vmlinuz")
    copy_modules(files, staged)
    if config := next((path for path in files.configs if path.is_file()), None):
        shutil.copyfile(config, folder / "config")
        shutil.copyfile(config, staged / "config")
    shutil.rmtree(unpacked, ignore_errors=True)
    release = common_release(folder / "vmlinuz", staged)
    (folder / "lib/modules").mkdir(parents=True)
    modules = staged.rename(folder / "lib/modules" / release)
    if files.modules or release != "unknown":
        output_of("depmod", "-b", folder, release)
    collect_boot_modules(folder, release)
    make_disk(modules, folder / "modules.img", 64)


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
        assemble(debs, folder)
        for deb in debs:
            deb.unlink()

    name = f"kernels/{cell.archive.name}-{cell.kernel}-{LAYOUT}"
    return cached(name, " ".join(BOOT_MODULES), make)


def import_own(files: Sequence[Path], folder: Path) -> Path:
    """A user's own kernel, in any form that kernel_files knows."""
    folder.mkdir()
    assemble(files, folder.resolve())
    return folder


def prepare(cell: Cell, scratch: Path) -> Path:
    """The cell's kernel. One that is made from the user's files lasts as long as `scratch`."""
    if not cell.files:
        return download(cell)
    folder = import_own(cell.files, scratch / "kernel")
    arch = kernel_files.architecture_of_image(folder / "vmlinuz")
    if arch not in ("", cell.arch):
        raise Failure(f"the image is for {arch}; name a cell of that architecture, as 6.1-{arch}")
    return folder
