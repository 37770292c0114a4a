"""The kernels of `verify`: which they are, booting one, and what it has in headers and modules."""

import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from . import cells, compilers, elf, kernel_files, kernels, vm
from .cells import Cell
from .host import ARCH, Failure, cached, output_of, say
from .verdicts import Red, failing_as

DEFAULT_CELLS = [f"{kernel}-{ARCH}" for kernel in ("5.10", "6.1", "6.12", "7.x")]
HEADER_DEADLINE = 300


@dataclass
class Kernel:
    cell: Cell
    own_folder: Optional[Path] = None  # if it is made from the user's files

    def folder(self) -> Path:
        with failing_as("unavailable", "the kernel could not be had"):
            return self.own_folder or kernels.download(self.cell)

    def release(self) -> str:
        """Empty for a bare image that does not tell it before it has booted."""
        return release_in(self.folder())

    def run(self, payload: Path, deadline: int, show: Callable[[str], None]) -> Path:
        """Boots it beside the payload's folder. Returns the folder of the guest's results."""
        cell, scratch = self.cell, payload.parent
        with failing_as("unavailable", "QEMU could not be had"):
            emulator = vm.find_emulator(cell.arch)
        userland = compilers.loader_userland(cell.arch)
        machine = vm.Machine(cell, self.folder(), userland, emulator, cpus=1)
        with failing_as("boot-failure", "QEMU could not be started"):
            machine.choose_accelerator(scratch)
            (guest,) = vm.boot(machine, payload, scratch, deadline, show)
        guest.check(cell, deadline)
        return guest.results

    def header_folder(self) -> Path:
        """Holds its own vmlinux.h. A running kernel gives its BTF however its image is packed."""

        def make(folder: Path) -> None:
            say(f"reading the types of {self.cell.name}")
            with tempfile.TemporaryDirectory(prefix="verify-") as scratch:
                payload = Path(scratch, "payload")
                payload.mkdir()
                (payload / "job").write_text("cp /sys/kernel/btf/vmlinux /results/btf\n")
                btf = self.run(payload, HEADER_DEADLINE, lambda line: None) / "btf"
                if not btf.exists():
                    raise Red("unavailable", "the kernel has no BTF to make a vmlinux.h from")
                dump = "btf", "dump", "file", btf, "format", "c"
                (folder / "vmlinux.h").write_text(output_of(*compilers.bpftool(), *dump))

        return cached(str(self.folder() / "header"), "1", make)

    def module_symbols(self) -> dict[str, str]:
        """From each name that a module defines, to the module."""

        def make(folder: Path) -> None:
            paths = sorted((self.folder() / "lib/modules").rglob("*.ko"), reverse=True)
            index = {name: path.stem for path in paths for name in defined_in(path)}
            (folder / "index.json").write_text(json.dumps(index))

        folder = cached(str(self.folder() / "module-symbols"), "1", make)
        return dict(json.loads((folder / "index.json").read_text()))


def release_in(folder: Path) -> str:
    return next(folder.glob("lib/modules/*")).name.replace("unknown", "")


def defined_in(module: Path) -> list[str]:
    try:
        symbols = list(elf.Elf(module.read_bytes()).symbols())
    except elf.DAMAGE:
        return []  # the kernel would not load it either
    return [
        symbol.name
        for symbol in symbols
        if symbol.section
        and not symbol.name.startswith("__pfx_")
        and (symbol.kind == elf.STT_FUNC or symbol.binding)
    ]


def of_cells(names: Sequence[str], files: Sequence[Path], scratch: Path) -> list[Kernel]:
    known = cells.load(files)
    for name in names:
        if name in known and known[name].kind != "vm":
            raise Failure(f"{name} is a container, with no kernel of its own; choose a VM cell")
    machines = {name: cell for name, cell in known.items() if cell.kind == "vm"}

    def kernel_of(cell: Cell) -> Kernel:
        if not cell.files:
            return Kernel(cell)
        return Kernel(cell, kernels.prepare(cell, Path(tempfile.mkdtemp(dir=scratch))))

    return [kernel_of(cell) for cell in cells.choose(names, machines)]


def has_image(path: Path, scratch: Path) -> bool:
    try:
        return bool(kernel_files.find([path], scratch))
    except Failure:
        return False  # any other fault shows again when the kernel is put together
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def group_parts(paths: Sequence[Path], scratch: Path) -> list[list[Path]]:
    """Each image starts a kernel. Modules and configurations go with the image before them."""
    starts = [n for n, path in enumerate(paths) if len(paths) > 1 and has_image(path, scratch)]
    cuts = [0, *starts[1:], len(paths)]
    return [list(paths[start:end]) for start, end in zip(cuts, cuts[1:]) if start < end]


def of_files(paths: Sequence[Path], scratch: Path) -> list[Kernel]:
    """Each is named for its release, so that a baseline does not depend on where it was stored."""
    found: dict[str, Kernel] = {}
    for number, parts in enumerate(group_parts(paths, scratch / "part"), 1):
        folder = kernels.import_own(parts, scratch / f"kernel-{number}")
        arch = kernel_files.architecture_of_image(folder / "vmlinuz") or ARCH
        name = release_in(folder) or parts[0].name
        name += f"-{number}" * (name in found)
        found[name] = Kernel(replace(cells.load()[f"6.1-{arch}"], name=name), folder)
    return list(found.values())
