"""Which boots are tried again. A script stands in for QEMU, since its races cannot be forced."""

import dataclasses

import pytest
from memtrack_matrix import cells, vm
from memtrack_matrix.host import ARCH

HANGS = "echo Linux >serial; exec sleep 100"
CRASHES = "ulimit -c 0; kill -ABRT $$"
BOOTS = f"echo '{vm.BOOTED}' >serial"
BOOTS_SLOWLY = f"echo Linux >serial; sleep 4; {BOOTS}"
TALKS = "for _ in $(seq 30); do echo busy >>serial; sleep 0.1; done"


@dataclasses.dataclass
class Case:
    boots: list  # what the emulator does each time; all must be tried, and no more
    status: object
    has_booted: bool


CASES = {
    "hang and crash": Case([HANGS, CRASHES, BOOTS], 0, True),
    "slow kernel": Case([BOOTS_SLOWLY] * 3, 0, True),
    "slow kernel that talks": Case([f"{TALKS}; {BOOTS}"], 0, True),
    "always hangs": Case([HANGS] * 3, None, False),
    "hang in the job": Case([f"{BOOTS}; exec sleep 100"], None, True),
    "panic": Case(["echo 'Kernel panic' >serial"], 0, False),
}


@pytest.mark.parametrize("name", CASES)
def test_only_a_boot_that_hangs_or_crashes_is_tried_again(tmp_path, monkeypatch, name):
    case = CASES[name]
    monkeypatch.setattr(vm, "BOOT_SILENCE_SECONDS", 1.5)
    for number, script in enumerate(case.boots, 1):
        (tmp_path / f"boot-{number}").write_text(script)
    emulator = ["sh", "-c", "echo >>../tries; . ../boot-$(wc -l <../tries)"]
    machine = vm.Machine(cells.load()[f"6.12-{ARCH}"], tmp_path, tmp_path, emulator, cpus=2)

    guest = vm.run_guest(machine, tmp_path / "guest", [], 7, print)

    assert len((tmp_path / "tries").read_text()) == len(case.boots)
    assert guest.status == case.status
    assert (vm.BOOTED in guest.kernel_log) == case.has_booted
