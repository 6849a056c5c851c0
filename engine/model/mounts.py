"""Telling a local disk from one that other machines write to as well."""

import os
from typing import NamedTuple

_NETWORK = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "9p", "vboxsf", "davfs", "webdav", "sshfs"),
    *("ceph", "ceph-fuse", "glusterfs", "lustre", "gpfs", "beegfs", "juicefs"),
    *("s3fs", "gcsfuse", "blobfuse", "blobfuse2", "rclone"),
}


class Mount(NamedTuple):
    place: str
    kind: str

    @property
    def is_network(self) -> bool:
        return self.kind.removeprefix("fuse.") in _NETWORK

    @property
    def has_unseen_writers(self) -> bool:
        """Whether a file on it can be written without this machine's kernel knowing, as from a container's host."""
        return self.is_network or self.kind.startswith(("fuse", "virtiofs", "fakeowner"))


def mount_of(path: str) -> Mount:
    """The file system that holds `path`."""
    import psutil

    real = f"{os.path.realpath(path)}/"
    try:
        mounts = psutil.disk_partitions(all=True)
    except OSError:  # no /proc
        mounts = []
    found = Mount("/", "")
    for mount in mounts:
        # Of two mounts at one place, the later covers the earlier.
        if real.startswith(f"{mount.mountpoint.rstrip('/')}/") and len(mount.mountpoint) >= len(found.place):
            found = Mount(mount.mountpoint, mount.fstype)
    return found
