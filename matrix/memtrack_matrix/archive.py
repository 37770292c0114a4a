"""An apt archive, read by apt with a state of our own. Signatures are checked, and the host's
sources, lists and architectures stay as they are.

The host's proxies apply, and so does its setting for lists that are past their date. Debian's
retired keys are accepted in its archive of old releases, which has been tried only against a local
signed stand-in.
"""

import contextlib
import getpass
import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .host import CACHE, Failure, attempt, locked, output_of, require

DEBIAN_ARCH = {"x86_64": "amd64", "aarch64": "arm64"}
KEYRINGS = {
    "debian": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "ubuntu": "/usr/share/keyrings/ubuntu-archive-keyring.gpg",
}
# Suites past their end of life. One day they leave the mirrors for Debian's archive of old
# releases, and their keys leave the keyring for this file.
RETIRED_SUITES = ("bullseye",)
RETIRED_KEYS = Path("/usr/share/keyrings/debian-archive-removed-keys.gpg")


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def date_policy() -> str:
    """The host's apt settings, if it has any, for lists that are past their date. A host whose
    mirror is a snapshot needs them."""
    return output_of("apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date")


def default_mirror(suite: str, arch: str) -> str:
    """The mirror that mmdebstrap would use. It is stopped before it downloads anything."""
    require("test-containers", "mmdebstrap")
    options = "--quiet --mode=chrootless --variant=extract --skip=check/chrootless".split()
    options += [f"--architectures={DEBIAN_ARCH[arch]}", "--keyring=/usr/share/keyrings"]
    options.append('--setup-hook=cat "$1"/etc/apt/sources.list; false')
    done = attempt(["mmdebstrap", *options, suite, os.devnull])
    found = re.search(r"^deb .*?(https?://\S+)", done.stdout + done.stderr, re.MULTILINE)
    if not found:
        raise Failure(f"no mirror is known for {suite}; name one, as `run --help` says")
    return found[1]


@dataclass(frozen=True)
class Source:
    mirror: str
    keyring: str
    retired: bool = False


@dataclass(frozen=True)
class Archive:
    suite: str
    arch: str
    family: str = "debian"
    mirror: str = ""  # empty for the family's own, and so is the keyring
    keyring: str = ""
    components: str = "main"

    @property
    def name(self) -> str:
        """For its folders in the cache."""
        plain = f"{self.suite.replace('/', '_')}-{DEBIAN_ARCH[self.arch]}"
        return plain if self == Archive(self.suite, self.arch) else f"{plain}-{short_hash(self)}"

    def sources(self) -> Iterator[Source]:
        """The places to try, in order."""
        keyring = self.keyring or KEYRINGS[self.family]
        if not os.path.exists(keyring):
            fix = "check the path" if self.keyring else f"install {self.family}-archive-keyring"
            raise Failure(f"the keyring {keyring} is missing; {fix}")
        if self.mirror:
            yield Source(self.mirror, keyring)
        elif self.family == "ubuntu":
            named = os.environ.get("MEMTRACK_UBUNTU_MIRROR")
            yield Source(named or default_mirror(self.suite.split("-")[0], self.arch), keyring)
        else:
            yield from self._debian_sources(keyring)

    def _debian_sources(self, keyring: str) -> Iterator[Source]:
        named, retired = (
            os.environ.get("MEMTRACK_MIRROR"),
            os.environ.get("MEMTRACK_RETIRED_MIRROR"),
        )
        hosts = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
        yield Source(named or hosts.partition("\n")[0] or default_mirror("sid", self.arch), keyring)
        if self.suite in RETIRED_SUITES and (retired or not named):
            # Old releases are in the main mirror's domain, on the host named "archive".
            retired = retired or re.sub(r"//\w+", "//archive", default_mirror("sid", self.arch))
            keys = f"{keyring},{RETIRED_KEYS}" if RETIRED_KEYS.exists() else keyring
            yield Source(retired, keys, retired=True)

    @contextlib.contextmanager
    def open(self) -> Iterator["Apt"]:
        apt, complaints = Apt(self), ""
        with locked(apt.folder):
            for source in self.sources():
                complaint = apt.update(source)
                if not complaint:
                    yield apt
                    return
                complaints += complaint
        print(complaints, end="", file=sys.stderr)
        raise Failure(f"apt cannot read {self.suite}, or cannot check its signature")


class Apt:
    source: Source  # the one that answered

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.folder = CACHE / "apt" / archive.name
        self.environment = {"APT_CONFIG": str(self.folder / "apt.conf")}

    def source_line(self) -> str:
        place = f"{self.source.mirror} {self.archive.suite} {self.archive.components}"
        return f"deb [signed-by={self.source.keyring}] {place}"

    def update(self, source: Source) -> str:
        """Fetches the package lists. Returns apt's complaint if it cannot."""
        folder, arch, self.source = self.folder, DEBIAN_ARCH[self.archive.arch], source
        for name in ("lists/partial", "archives/partial", "none"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "sources.list").write_text(self.source_line() + "\n")
        (folder / "status").write_text("")
        settings = {
            "APT::Architecture": arch,
            "APT::Architectures::": arch,
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": getpass.getuser(),
            "APT::Update::Error-Mode": "any",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Dir::Cache": folder,
            "Dir::State": folder,
            "Dir::State::status": folder / "status",
            "Dir::Etc::main": os.devnull,
            "Dir::Etc::parts": folder / "none",
            "Dir::Etc::preferencesparts": folder / "none",
            "Dir::Etc::sourcelist": folder / "sources.list",
            "Dir::Etc::sourceparts": folder / "none",
        }
        # The host's proxies and its policy on dates still apply; its hooks do not.
        text = output_of("apt-config", "dump", "Acquire::http", "Acquire::https") + date_policy()
        text += "".join(f'{key} "{value}";\n' for key, value in settings.items())
        (folder / "apt.conf").write_text(text)
        done = attempt(["apt-get", "update"], env=self.environment)
        return (done.stderr or "apt-get update failed\n") if done.returncode else ""

    def version(self, package: str) -> str:
        """Empty if the archive has no such package."""
        lines = output_of("apt-cache", "madison", package, env=self.environment).splitlines()
        rows = ([word.strip() for word in line.split("|")] for line in lines)
        return next((row[1] for row in rows if row[0] == package), "")

    def dependencies(self, package: str) -> list[str]:
        text = output_of("apt-cache", "depends", "--important", package, env=self.environment)
        return re.findall(r"Depends: ([^<\s]+)", text)

    def download(self, packages: Iterable[str], folder: Path) -> None:
        output_of("apt-get", "download", *packages, cwd=folder, env=self.environment)

    def _first_that_exists(self, choices: str) -> str:
        found = next(filter(self.version, choices.split("|")), None)
        if not found:
            raise Failure(f"{self.archive.suite} has no package named {choices}")
        return found

    def unpack(self, packages: Iterable[str], root: Path) -> None:
        """Unpacks the packages (of "a|b", the first that exists) and all that they depend on.
        No script of theirs runs, so this needs neither root nor an emulator."""
        names = [self._first_that_exists(choices) for choices in packages]
        output_of("apt-get", "clean", env=self.environment)
        output_of("apt-get", "install", "--download-only", "-y", *names, env=self.environment)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        for deb in sorted(self.folder.glob("archives/*.deb")):
            pipeline = (
                f"dpkg-deb --fsys-tarfile {shlex.quote(str(deb))} | "
                "tar -x --keep-directory-symlink --exclude=./usr/share/{doc,man,locale,info}"
            )
            output_of("bash", "-o", "pipefail", "-c", pipeline, cwd=root)
            deb.unlink()
        make_links_relative(root)


def make_links_relative(root: Path) -> None:
    """An absolute link would lead a cross compiler to the host's libraries."""
    for folder, folders, files in os.walk(root):
        for link in (Path(folder, name) for name in folders + files):
            if link.is_symlink() and (target := os.readlink(link)).startswith("/"):
                link.unlink()
                link.symlink_to(os.path.relpath(f"{root}{target}", folder))
