"""Gives the repository's other scripts what the matrix can fetch, and prints where it is.

matrix/fetch packages SUITE PACKAGE...   a folder with them unpacked; .versions lists them
matrix/fetch image SUITE                 the name of a minimal container image
matrix/fetch static                      a folder with a static memtrack and memtrack-conform
"""

from pathlib import Path

from . import containers, programs
from .archive import Archive, short_hash
from .command_line import Parser
from .host import ARCH, cached, say


def unpacked(suite: str, packages: list[str]) -> Path:
    def make(folder: Path) -> None:
        say(f"unpacking {' '.join(packages)} of {suite}")
        with Archive(suite, ARCH).open() as apt:
            apt.unpack(packages, folder)
            versions = "".join(f"{name} {apt.version(name)}\n" for name in packages)
        (folder / ".versions").write_text(versions)

    return cached(f"packages/{suite}-{packages[0]}-{short_hash(packages)}", suite, make)


def main() -> int:
    parser = Parser("fetch", __doc__)
    parser.add_argument("what", choices=["packages", "image", "static"])
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    what, names = options.what, options.names
    if what == "packages" and len(names) > 1:
        print(unpacked(names[0], names[1:]))
    elif what == "image" and len(names) == 1:
        print(containers.base_image(Archive(names[0], ARCH)))
    elif what == "static" and not names:
        print(programs.folder_for(ARCH))
    else:
        parser.error(f"wrong arguments for '{what}'")
    return 0
