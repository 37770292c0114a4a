"""Finds a kernel's image, modules and configuration in whatever form they came: .deb or .rpm
packages, a build tree, a folder that they were installed in, or one by one."""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .host import Failure, attempt, read_text, require

MODULE = re.compile(r"\.ko(\.(xz|zst|gz))?$")
BUILT_IMAGES = ("arch/x86/boot/bzImage", "arch/arm64/boot/Image")
MODULE_FOLDERS = ("lib/modules/*", "usr/lib/modules/*")
# depmod reads these, to know what is built in.
MODULE_LISTS = ("modules.builtin", "modules.builtin.modinfo", "modules.order")
DEB_MAGIC, RPM_MAGIC = b"!<arch>\ndebian-binary", b"\xed\xab\xee\xdb"


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16)


def release_of_image(image: Path) -> str:
    """Empty unless it is x86's bzImage, the only kind whose header has the release."""
    head = head_of(image)
    if head[0x202:0x206] != b"HdrS" or len(head) < 0x210:
        return ""
    (offset,) = struct.unpack_from("<H", head, 0x20E)
    found = re.match(rb"[!-~]+", head[0x200 + offset :])
    return found[0].decode() if found and offset else ""


def architecture_of_image(image: Path) -> str:
    """Empty if the header does not say, as when the image is compressed."""
    head = head_of(image)
    if head[0x202:0x206] == b"HdrS":
        return "x86_64"
    return "aarch64" if head[0x38:0x3C] == b"ARM\x64" else ""


def modules_under(folder: Path) -> Iterator[Path]:
    """Links to folders are not followed: `build` leads to a whole source tree."""
    for parent, _, names in os.walk(folder):
        paths = (Path(parent, name) for name in names if MODULE.search(name))
        yield from (path for path in paths if path.is_file())


def unpack_package(package: Path, tree: Path) -> None:
    tree.mkdir(exist_ok=True)
    if head_of(package).startswith(RPM_MAGIC):
        require("verify", "bsdtar")
        done = attempt(["bsdtar", "-xf", package.resolve(), "--no-same-owner"], cwd=tree)
    else:
        done = attempt(["dpkg-deb", "-x", package.resolve(), tree])
    if done.returncode or head_of(package)[:4] not in (DEB_MAGIC[:4], RPM_MAGIC):
        why = done.stderr.strip().partition("\n")[0]
        raise Failure(f"{package} is cut short or is not a package ({why}); fetch it again")


@dataclass
class KernelFiles:
    images: list[Path] = field(default_factory=list)
    configs: list[Path] = field(default_factory=list)
    # By their places under /lib/modules/RELEASE.
    modules: dict[Path, Path] = field(default_factory=dict)
    module_lists: list[Path] = field(default_factory=list)

    def add_module_folder(self, folder: Path) -> None:
        self.modules |= {path.relative_to(folder): path for path in modules_under(folder)}
        self.module_lists += [path for name in MODULE_LISTS for path in folder.glob(name)]
        self.configs += folder.glob("config")

    def add_build_tree(self, tree: Path) -> None:
        images = [tree / name for name in BUILT_IMAGES if (tree / name).exists()]
        if not images:
            raise Failure(f"{tree} has no {' or '.join(BUILT_IMAGES)}; run make there first")
        self.images += images
        self.configs += tree.glob(".config")
        self.module_lists += tree.glob("modules.builtin*")
        # A tree also keeps the modules of earlier configurations, which this list leaves out.
        for line in read_text(tree / "modules.order").split():
            name = Path(line).with_suffix(".ko")
            if not (tree / name).exists():
                raise Failure(f"{tree / name} has not been built; run make modules there first")
            self.modules["kernel" / name] = tree / name

    def add_installed_tree(self, root: Path) -> None:
        """An unpacked package, or where `make install modules_install` put a kernel."""
        folders = [path for pattern in MODULE_FOLDERS for path in root.glob(pattern)]
        for folder in folders:
            self.add_module_folder(folder)
        self.configs += root.glob("boot/config-*")
        for folder in [root / "boot", *folders]:
            # A package's links, such as /boot/vmlinuz, would lead to the host's kernel.
            self.images += (path for path in folder.glob("vmlinuz*") if not path.is_symlink())

    def add_folder(self, folder: Path) -> None:
        if (folder / ".config").exists() or (folder / "Kbuild").exists():
            self.add_build_tree(folder)
        elif any(any(folder.glob(pattern)) for pattern in (*MODULE_FOLDERS, "boot/vmlinuz*")):
            self.add_installed_tree(folder)
        elif any(modules_under(folder)):
            self.add_module_folder(folder)
        else:
            raise Failure(f"{folder} is not a kernel's build tree, and holds no image or module")

    def add_neighbours(self, image: Path) -> None:
        """/boot/vmlinuz-RELEASE has /boot/config-RELEASE and /lib/modules/RELEASE, and
        /lib/modules/RELEASE/vmlinuz has them beside it."""
        image = image.resolve()
        release = image.name.partition("-")[2]
        if release and (config := image.with_name(f"config-{release}")).exists():
            self.configs.append(config)
        if self.modules:
            return
        if (image.parent / "modules.order").exists():
            self.add_module_folder(image.parent)
        elif release and image.parent.name == "boot":
            for pattern in MODULE_FOLDERS:
                self.add_module_folder(image.parent.parent / pattern.replace("*", release))


def find(paths: Sequence[Path], scratch: Path) -> KernelFiles:
    """The paths are the parts of one kernel. Packages are unpacked in `scratch`."""
    found, loose_images = KernelFiles(), []
    for path in paths:
        head = b"" if path.is_dir() else head_of(path)
        if path.is_dir():
            found.add_folder(path)
        elif head.startswith((DEB_MAGIC, RPM_MAGIC)) or path.suffix in (".deb", ".rpm"):
            unpack_package(path, scratch)
        elif MODULE.search(path.name):
            found.modules[Path("extra", path.name)] = path
        elif b"\0" not in head and re.search(rb"^CONFIG_\w+=", head, re.MULTILINE):
            found.configs.insert(0, path)
        else:
            loose_images.append(path)
    found.add_installed_tree(scratch)
    for image in loose_images:
        found.add_neighbours(image)
    # Packages may hold the same image twice, in /boot and beside the modules.
    images = list({path.read_bytes(): path for path in found.images + loose_images}.values())
    names = ", ".join(path.name for path in paths)
    if not images:
        raise Failure(f"{names}: no kernel image inside; add the file or package that has vmlinuz")
    if len(images) > 1:
        raise Failure(f"{names}: {len(images)} kernel images; give the parts of one kernel")
    found.images = images
    return found
