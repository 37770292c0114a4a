"""Somebody else's archive, tracker and fixture, with an archive that the test makes and signs."""

import email.utils
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from memtrack_matrix import archive, cells, kernels, userlands, vm
from memtrack_matrix.host import ARCH, CACHE, Failure, output_of

DEB_ARCH = archive.DEBIAN_ARCH[ARCH]
FIXTURE = """#include "fixture.h"
int main(void)
{
	BEGIN(main);
	keep(malloc(100)); // EXPECT: alloc a 100 at main
	END();
}
"""
# It works out its answer with bc, which only --guest-packages puts in the guest.
ADAPTER = """#!/bin/sh
case $1 in
describe) echo 'offers: totals cfi' ;;
record) shift 2 && exec "$@" ;;
events)
	printf '{"type":"site","count":1,"bytes":%s,"stack":[{"function":"main"}]}' $(echo 10^2 | bc)
	;;
esac
"""


def add_package(top, name, depends="", files=None):
    tree = top / "trees" / name
    control = f"Package: {name}\nVersion: 1\nArchitecture: {DEB_ARCH}\nDepends: {depends}\n"
    (tree / "DEBIAN").mkdir(parents=True)
    (tree / "DEBIAN").chmod(0o755)
    (tree / "DEBIAN/control").write_text(control + "Maintainer: none\nDescription: a test\n")
    for path, source in (files or {}).items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tree / path)
    output_of("dpkg-deb", "-Znone", "--build", tree, top / f"{name}.deb")


def publish(top, suite):
    """Returns the keyring that the suite is signed with."""
    index = f"main/binary-{DEB_ARCH}/Packages"
    folder, packages = top / "dists" / suite, output_of("dpkg-scanpackages", ".", cwd=top).encode()
    (folder / index).parent.mkdir(parents=True)
    (folder / index).write_bytes(packages)
    (folder / "Release").write_text(
        f"Suite: {suite}\nDate: {email.utils.formatdate(usegmt=True)}\nComponents: main\n"
        f"Architectures: {DEB_ARCH}\n"
        f"SHA256:\n {hashlib.sha256(packages).hexdigest()} {len(packages)} {index}\n"
    )
    with tempfile.TemporaryDirectory() as home:
        gpg = ["gpg", "--homedir", home, "--batch", "--passphrase", ""]
        try:
            output_of(*gpg, "--quick-generate-key", "test archive", "ed25519", "sign", "never")
            output_of(*gpg, "--clearsign", "-o", folder / "InRelease", folder / "Release")
            output_of(*gpg, "--export", "-o", top / f"{suite}.gpg")
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"])
    return top / f"{suite}.gpg"


@pytest.fixture
def small_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "CACHE", tmp_path / "cache")
    add_package(tmp_path, "example")
    return publish(tmp_path, "bullseye")


def test_another_key_is_refused(tmp_path, small_archive):
    other = publish(tmp_path, "other")
    place = {"suite": "bullseye", "arch": ARCH, "mirror": f"file://{tmp_path}"}
    with pytest.raises(Failure, match="signature"):
        with archive.Archive(**place, keyring=str(other)).open():
            pass
    with archive.Archive(**place, keyring=str(small_archive)).open() as apt:
        assert apt.version("example") == "1"


def test_debian_11_is_found_after_it_leaves_the_mirror(tmp_path, small_archive, monkeypatch):
    # Its key has left the keyring too.
    monkeypatch.setattr(archive, "RETIRED_KEYS", small_archive)
    monkeypatch.setenv("MEMTRACK_MIRROR", f"file://{tmp_path}/nothing-here")
    monkeypatch.setenv("MEMTRACK_RETIRED_MIRROR", f"file://{tmp_path}")
    with cells.load()[f"5.10-{ARCH}"].archive.open() as apt:
        assert apt.source.retired and apt.version("example") == "1"


def test_mirrors_are_known_without_asking_any(monkeypatch):
    monkeypatch.delenv("MEMTRACK_MIRROR", raising=False)
    monkeypatch.delenv("MEMTRACK_RETIRED_MIRROR", raising=False)
    *_, retired = archive.Archive("bullseye", ARCH).sources()
    assert retired.retired and "//archive." in retired.mirror
    assert archive.default_mirror("jammy", "x86_64").endswith("/ubuntu")
    assert archive.default_mirror("noble", "aarch64").endswith("/ubuntu-ports")


def test_own_archive_tracker_and_fixture(matrix, tmp_path):
    """The kernel is Debian's, split into packages as Ubuntu splits its own."""
    kernel = kernels.download(cells.load()[f"6.12-{ARCH}"])
    modules = {f"lib/modules/9.0/kernel/{path.name[3:]}": path for path in kernel.glob("modules/*")}
    add_package(tmp_path, "linux-image-virtual", "linux-image-9, linux-modules-extra-9")
    add_package(
        tmp_path, "linux-image-9", "linux-modules-9", {"boot/vmlinuz-9": kernel / "vmlinuz"}
    )
    add_package(tmp_path, "linux-modules-9", files=modules)
    publish(tmp_path, "mine")
    row = f"mine vm mine - mirror=file://{tmp_path} keyring=mine.gpg kernel=linux-image-virtual"
    (tmp_path / "cells.txt").write_text(row)
    Path(tmp_path, "own").mkdir()
    Path(tmp_path, "own/one.c").write_text(FIXTURE)
    Path(tmp_path, "adapter").write_text(ADAPTER)
    Path(tmp_path, "adapter").chmod(0o755)
    # A cache of its own, which shares the large downloads.
    vm.find_emulator(ARCH)
    userlands.for_suite(ARCH, ["bc"])
    (tmp_path / "cache").mkdir()
    for name in ("qemu", "userlands", "allocators"):
        (tmp_path / "cache" / name).symlink_to(CACHE / name)
    (CACHE / "allocators").mkdir(exist_ok=True)

    options = "--cells cells.txt --tracker ./adapter --guest-packages bc --fixture own/one.c"
    environment = os.environ | {"MEMTRACK_CACHE": str(tmp_path / "cache")}
    matrix("run", "mine", *options.split(), "--output", "out", env=environment)

    facts = json.loads((tmp_path / "out/mine/cell.json").read_text())
    assert facts["verdict"] == "passed" and facts["kernel"].startswith("6.12.")
    cases = (tmp_path / "out/mine/cases.tsv").read_text()
    assert cases == "own\town/one:glibc-dynamic:gcc-O2\tpass\t\n"
    assert "| mine |" in matrix("grid", "out", "--partial").stdout
    assert "| not run |" in matrix("grid", "out", status=1).stdout
