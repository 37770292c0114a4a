"""The guests' ext4 disks, which are made from folders without root."""

import os
from pathlib import Path

from .host import output_of

BLOCK = 4096


def make_disk(folder: Path, image: Path, spare_mib: int) -> None:
    """Each file takes whole blocks and an inode, which matters when there are many small ones."""
    sizes = [
        os.lstat(os.path.join(parent, name)).st_size
        for parent, folders, files in os.walk(folder)
        for name in folders + files
    ]
    blocks = sum(size // BLOCK + 1 for size in sizes) * 5 // 4 + (spare_mib << 20) // BLOCK
    options = f"-qF -t ext4 -b {BLOCK} -O ^has_journal,^metadata_csum,^uninit_bg".split()
    inodes = len(sizes) + spare_mib * 64
    output_of("mke2fs", *options, "-N", str(inodes), "-d", folder, image, str(blocks))
