"""The cells: rows of matrix/cells.txt, and of the user's own files like it."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .archive import DEBIAN_ARCH, KEYRINGS, Archive
from .host import ARCH, REPO, Failure, read_user_file

DEFAULT_CPU = {"x86_64": "Nehalem", "aarch64": "cortex-a72"}
SETTINGS = "kernel files archive mirror keyring components cpu boot shows guests untried".split()


@dataclass(frozen=True)
class Cell:
    name: str
    kind: str  # "vm" or "container"
    arch: str
    archive: Archive
    kernel: str  # a package that holds the image, or depends on the one that does
    cpu: str  # for QEMU to emulate
    boot: str  # more words for the kernel's command line
    shows: str  # text by which the guest proves that it is what the cell's name says
    guests: int  # how many share the suite
    untried: bool
    files: tuple[Path, ...] = ()  # the parts of a kernel that is not in the archive


def parse_row(words: list[str], folder: Path) -> Cell:
    if len(words) < 4 or words[1] not in ("vm", "container"):
        raise ValueError("write a name, vm or container, a suite and an architecture")
    name, kind, suite, arch = words[:4]
    arch = ARCH if arch == "-" else arch
    if not re.fullmatch(r"\w[\w.+-]*", name) or name == "all":
        raise ValueError(f"'{name}' cannot name a cell; use letters, digits, dots and dashes")
    if arch not in DEBIAN_ARCH:
        raise ValueError(f"'{arch}' is not an architecture; use x86_64 or aarch64")
    settings: dict[str, str] = {}
    for key, _, value in (word.partition("=") for word in words[4:]):
        if key not in SETTINGS or key in settings or not value:
            raise ValueError(f"cannot use '{key}'; each of these may have one value: {SETTINGS}")
        settings[key] = value
    family = settings.get("archive", "debian")
    if family not in KEYRINGS:
        raise ValueError("archive is debian or ubuntu; name any other with mirror= and keyring=")
    if not re.fullmatch("[1-9]", settings.get("guests", "1")):
        raise ValueError("guests is a number from 1 to 9")
    keyring = str((folder / settings["keyring"]).resolve()) if "keyring" in settings else ""
    files = tuple(folder / name for name in settings.get("files", "").split(",") if name)
    if files and (kind != "vm" or "kernel" in settings):
        raise ValueError("files= is for a vm, in place of kernel=")
    if suite == "-" and not files:
        raise ValueError("name a suite, or a kernel of your own with files=")
    components = settings.get("components", "main").replace(",", " ")
    return Cell(
        name,
        kind,
        arch,
        Archive(suite, arch, family, settings.get("mirror", ""), keyring, components),
        kernel=settings.get("kernel", f"linux-image-cloud-{DEBIAN_ARCH[arch]}"),
        cpu=settings.get("cpu", DEFAULT_CPU[arch]),
        boot=settings.get("boot", ""),
        shows=settings.get("shows", ""),
        guests=int(settings.get("guests", "1")),
        untried=settings.get("untried") == "yes",
        files=files,
    )


def load(own_files: Iterable[Path] = ()) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for path in [REPO / "matrix/cells.txt", *own_files]:
        for number, line in enumerate(read_user_file(path).splitlines(), 1):
            try:
                if words := shlex.split(line, comments=True):
                    if words[0] in cells:
                        raise ValueError(f"another cell is named {words[0]}; rename this one")
                    cells[words[0]] = parse_row(words, path.parent)
            except ValueError as error:
                raise Failure(f"{path}:{number}: {error}") from error
    return cells


def choose(names: Iterable[str], known: dict[str, Cell]) -> list[Cell]:
    """`all` stands for every cell but the untried ones."""
    chosen = []
    for name in names:
        if name == "all":
            chosen += [cell for cell in known.values() if not cell.untried]
        elif name in known:
            chosen.append(known[name])
        else:
            raise Failure(f"no cell is named '{name}'; choose from: {' '.join(known)}")
    return list(dict.fromkeys(chosen))
