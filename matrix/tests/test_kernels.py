"""--kernel, with Debian's kernel repacked in each form that people bring."""

import random
import shutil

import pytest
from memtrack_matrix import cells, kernel_files, kernels
from memtrack_matrix.host import ARCH, Failure, output_of

CELL = cells.load()[f"6.12-{ARCH}"]
# xfs needs libcrc32c, so it loads only if depmod has run.
WANTED = {"xfs", "libcrc32c", "veth"}
CHECK = "modprobe xfs && modprobe veth && grep CONFIG_BPF=y /boot/config-$(uname -r)"
SPEC = """Name: {name}
Version: 1
Release: 1
Summary: a test
License: GPL
AutoReqProv: no
%define __os_install_post %nil
%define _build_id_links none
%define _binary_payload w1.zstdio
%description
%install
cp -a {tree}/. %{{buildroot}}
%files
/lib
"""


class Debian:
    """The parts to repack."""

    def __init__(self):
        folder = kernels.download(CELL)
        (tree,) = folder.glob("lib/modules/*")
        self.image, self.config, self.release = folder / "vmlinuz", folder / "config", tree.name
        self.lists = [tree / name for name in kernel_files.MODULE_LISTS]
        names = WANTED | {path.stem[3:] for path in folder.glob("modules/*")}
        found = (path for path in tree.rglob("*.ko") if path.stem in names)
        self.modules = {path.relative_to(tree / "kernel"): path for path in found}

    def put_modules(self, folder, compress=()):
        for place, module in self.modules.items():
            put(module, folder / "kernel" / place)
            if compress:
                output_of(*compress, folder / "kernel" / place)
        for path in self.lists:
            put(path, folder / path.name)


@pytest.fixture(scope="module")
def debian():
    return Debian()


def put(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, path)


def as_debs(debian, top):
    """As Ubuntu splits and compresses its own."""
    put(debian.image, top / f"image/boot/vmlinuz-{debian.release}")
    put(debian.config, top / f"modules/boot/config-{debian.release}")
    debian.put_modules(top / "modules/lib/modules" / debian.release, ["zstd", "--rm"])
    for name in ("image", "modules"):
        (top / name / "DEBIAN").mkdir(mode=0o755)
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
        (top / name / "DEBIAN/control").write_text(control)
        output_of("dpkg-deb", "-Znone", "--build", top / name, top / f"{name}.deb")
    return [top / "image.deb", top / "modules.deb"]


def as_rpms(debian, top):
    """As RHEL does: the image and the configuration are beside the modules."""
    put(debian.image, top / "core/lib/modules" / debian.release / "vmlinuz")
    put(debian.config, top / "core/lib/modules" / debian.release / "config")
    debian.put_modules(top / "modules/lib/modules" / debian.release, ["xz", "-0"])
    for name in ("core", "modules"):
        (top / f"{name}.spec").write_text(SPEC.format(name=name, tree=top / name))
        places = [f"--define=_topdir {top}/rpm", f"--dbpath={top}/database"]
        output_of("rpmbuild", "-bb", *places, top / f"{name}.spec")
    return sorted(top.rglob("*.rpm"))


def as_build_tree(debian, top):
    tree = top / "linux"
    put(debian.image, tree / kernel_files.BUILT_IMAGES[ARCH != "x86_64"])
    put(debian.config, tree / ".config")
    for place, module in debian.modules.items():
        put(module, tree / place)
    for path in debian.lists:
        put(path, tree / path.name)
    order = "".join(f"{place.with_suffix('.o')}\n" for place in debian.modules)
    (tree / "modules.order").write_text(order)
    (tree / "fs/stale.ko").write_bytes(b"vermagic=4.19.0 SMP")
    return [tree]


def as_image_and_modules(debian, top):
    debian.put_modules(top / "my modules", ["gzip", "-1"])
    (top / "my modules/build").symlink_to("/")
    return [top / "my modules", put(debian.image, top / "bzImage"), put(debian.config, top / "cfg")]


def as_installed(debian, top):
    """Only the image is named."""
    debian.put_modules(top / "lib/modules" / debian.release)
    put(debian.config, top / f"boot/config-{debian.release}")
    return [put(debian.image, top / f"boot/vmlinuz-{debian.release}")]


THOROUGH_FORMS = [
    pytest.param(form, marks=pytest.mark.thorough) for form in (as_build_tree, as_image_and_modules)
]


@pytest.mark.parametrize("form", [as_rpms, *THOROUGH_FORMS])
def test_it_boots_with_its_modules_and_configuration(matrix, tmp_path, debian, form):
    options = [f"--kernel={path.relative_to(tmp_path)}" for path in form(debian, tmp_path)]
    matrix("run", *options, "--exec", CHECK, "--output", "out")
    assert (tmp_path / f"out/custom-{ARCH}/kernel").read_text().strip() == debian.release


@pytest.mark.thorough
def test_rows_name_several_kernels(matrix, tmp_path, debian):
    forms = {"debs": as_debs, "installed": as_installed}
    with (tmp_path / "cells.txt").open("w") as rows:
        for name, form in forms.items():
            paths = (str(path.relative_to(tmp_path)) for path in form(debian, tmp_path / name))
            print(name, "vm - -", f"files={','.join(paths)}", file=rows)
    done = matrix("run", *forms, "--cells", "cells.txt", "--exec", CHECK, "--output", "out")
    assert done.stdout.count("CONFIG_BPF=y") == 2


def refused(paths, top, says):
    shutil.rmtree(top / "out", ignore_errors=True)
    with pytest.raises(Failure, match=says):
        kernels.import_own(paths, top / "out")


def test_wrong_parts_are_named(tmp_path, debian):
    image, modules = as_debs(debian, tmp_path)
    other = kernels.download(cells.load()[f"5.10-{ARCH}"])
    refused([modules], tmp_path, "no kernel image inside")
    refused([image, other / "vmlinuz"], tmp_path, "2 kernel images")
    refused([image, modules, other / "modules"], tmp_path, "are of 5.10.* and 6.12")
    if ARCH == "x86_64":
        refused([other / "vmlinuz", modules], tmp_path, "are of 5.10.* and 6.12")
    (tmp_path / "empty").mkdir()
    refused([tmp_path / "empty"], tmp_path, "holds no image or module")
    (tmp_path / "empty/Kbuild").touch()
    refused([tmp_path / "empty"], tmp_path, "run make there first")
    (tree,) = as_build_tree(debian, tmp_path)
    next(tree.rglob("veth.ko")).unlink()
    refused([tree], tmp_path, "run make modules")


def test_damaged_packages_are_named(tmp_path, debian):
    for package in (as_debs(debian, tmp_path / "deb")[0], as_rpms(debian, tmp_path / "rpm")[0]):
        whole = package.read_bytes()
        for damaged in (whole[: len(whole) // 2], b"<html>404</html>", b""):
            package.write_bytes(damaged)
            refused([package], tmp_path, f"{package.name} is cut short or is not a package")


def test_an_image_of_another_architecture_is_named(matrix, tmp_path, debian):
    foreign = "aarch64" if ARCH == "x86_64" else "x86_64"
    if not kernel_files.architecture_of_image(debian.image):
        pytest.skip("this image is compressed, so its header does not name an architecture")
    options = ["--kernel", debian.image, "--exec", "true", "--output", "out"]
    assert f"the image is for {ARCH}" in matrix("run", f"6.1-{foreign}", *options, status=1).stdout


def test_any_header_can_be_read(tmp_path):
    chance = random.Random(1)
    for _ in range(2000):
        header = chance.randbytes(0x202) + b"HdrS" + chance.randbytes(chance.choice([0, 9, 60000]))
        (tmp_path / "image").write_bytes(header)
        assert kernel_files.release_of_image(tmp_path / "image").encode() in header
