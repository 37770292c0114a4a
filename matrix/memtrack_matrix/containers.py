"""Podman or Docker, on base images that mmdebstrap makes, so that no registry is needed."""

import os
import shutil
import tempfile
from pathlib import Path

from .archive import Archive, date_policy, short_hash
from .host import REPO, Word, as_root, attempt, output_of, require, say

# Podman's default limits need CAP_SYS_RESOURCE.
LIMITS = "--ulimit nofile=4096:4096 --ulimit nproc=4096:4096".split()
# What recording needs, and no more.
PRIVILEGES = (
    "--cap-add SYS_ADMIN --cap-add SYS_PTRACE --cap-add SYS_CHROOT "
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
).split()


def engine() -> list[str]:
    name = os.environ.get("MEMTRACK_ENGINE") or ("podman" if shutil.which("podman") else "docker")
    require("test-containers", name, "mmdebstrap")
    # crun refuses hybrid cgroups.
    return [name, "--runtime", "runc"] if name == "podman" and shutil.which("runc") else [name]


def command(*words: Word) -> list[Word]:
    return as_root(*engine(), *words)


def has_image(name: str) -> bool:
    return attempt(command("image", "inspect", name)).returncode == 0


def base_image(archive: Archive) -> str:
    """A minimal image of the suite. It installs from the mirror that it was made from, so a suite
    that has moved gets a new one."""
    with archive.open() as apt:
        source, line = apt.source, apt.source_line()
    image = f"localhost/memtrack-base:{archive.suite}-{short_hash(source.mirror)}"
    if not has_image(image):
        say(f"making a base image of {archive.suite}")
        origin = [line] if source.retired else [source.mirror, f"--keyring={source.keyring}"]
        origin += [f"--aptopt={setting}" for setting in date_policy().splitlines()]
        with tempfile.TemporaryDirectory() as folder:
            tar = Path(folder, "base.tar")
            output_of(*as_root("mmdebstrap", "--variant=apt", archive.suite, tar, *origin))
            output_of(*command("import", tar, image))
    return image


def userland_image(archive: Archive, extra_packages: list[str]) -> str:
    recipe, extra = REPO / "docker/userland.Dockerfile", " ".join(extra_packages)
    image = f"localhost/memtrack-userland:{archive.name}-{short_hash(recipe.read_text(), extra)}"
    if not has_image(image):
        options = ["--network=host", *LIMITS, "--build-arg", f"BASE={base_image(archive)}"]
        options += ["--build-arg", f"EXTRA_PACKAGES={extra}"]
        say(f"installing the compilers and allocators of {archive.suite}")
        output_of(*command("build", *options, "-t", image, "-f", recipe, recipe.parent))
    return image
