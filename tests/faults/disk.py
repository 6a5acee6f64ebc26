"""A disk in memory that promises no more than POSIX does.

Content is durable once its file is synced, and a name once its directory is. Of the rest, a power
cut keeps any subset of sectors and of directory changes. Only a rename is atomic, and changes to
one name keep their order.
"""

import errno
import os
import stat
import time
from types import SimpleNamespace

from tined.store.disk import ABSENT, Disk, File

SECTOR_BYTES = 512
ROOT = 0
CRASHES = ("kill", "power cut", "torn power cut")


def error(number, path=None):
    return OSError(number, os.strerror(number), path)


def _overwritten(content, offset, data):
    return content[:offset].ljust(offset, b"\0") + data + content[offset + len(data) :]


class MemoryFile(File):
    def __init__(self, disk, inode, path):
        self._disk, self._inode, self._path = disk, inode, path

    def read(self, offset, size):
        return self._disk.cached[self._inode][offset : offset + size]

    def write(self, offset, data):
        try:
            self._disk.step("write", self._path)
        except OSError:
            self._put(offset, bytes(data[: self._disk.dice.randrange(len(data) or 1)]))
            raise
        self._put(offset, bytes(data))

    def _put(self, offset, data):
        disk, inode = self._disk, self._inode
        disk.cached[inode] = _overwritten(disk.cached[inode], offset, data)
        disk.dirty[inode] = (*disk.dirty.get(inode, ()), (offset, data))
        disk.modified[inode] = time.time_ns()

    def truncate(self, size):
        disk, inode = self._disk, self._inode
        disk.step("truncate", self._path)
        disk.cached[inode] = disk.cached[inode][:size]
        disk.dirty[inode] = (*disk.dirty.get(inode, ()), (size, None))

    def sync(self):
        disk, inode = self._disk, self._inode
        try:
            if disk.step("sync", self._path):
                disk.write_back(inode)
        except OSError:
            # As Linux does: the pages stay readable and count as clean, so a retry succeeds.
            disk.write_back(inode, disk.dice)
            raise

    def stat(self):
        return self._disk.describe(self._inode)

    def close(self):
        pass


class MemoryDisk(Disk):
    path = "/simulated/.tine"

    def __init__(self, dice):
        self.dice = dice
        self.free = 1 << 30
        self.step = lambda operation, path: True
        """Called before each change. It may raise, or return False to leave a sync undone."""
        self.directories = {ROOT: {}}
        self.cached, self.stored, self.dirty, self.modified = {}, {}, {}, {ROOT: 0}
        self.linked = set()
        self.names = {}
        """What is durable: the inode for each (directory, name)."""
        self.changes = []
        """What is not, oldest first. Each maps one or two such slots to an inode or None."""

    def after(self, crash, dice):
        """A copy of this disk as the next process would find it."""
        copy = MemoryDisk(self.dice)
        copy.free = self.free
        for field in ("cached", "stored", "dirty", "modified", "linked", "names", "changes"):
            setattr(copy, field, getattr(self, field).copy())
        copy.directories = {inode: dict(names) for inode, names in self.directories.items()}
        if crash == "torn power cut":
            for inode in list(copy.dirty):
                copy.write_back(inode, dice)
            share = dice.random()
            copy._persist(lambda change: dice.random() < share)
        if crash != "kill":
            copy._forget_cache()
        return copy

    def _forget_cache(self):
        self.dirty, self.changes = {}, []
        found = {inode: {} for inode in self.directories}
        for (directory, name), inode in self.names.items():
            found[directory][name] = inode
        reached = [ROOT]
        for inode in reached:
            reached += found.get(inode, {}).values()
        self.directories = {inode: found[inode] for inode in reached if inode in found}
        self.names = {slot: n for slot, n in self.names.items() if slot[0] in self.directories}
        self.stored = {inode: self.stored[inode] for inode in reached if inode not in found}
        self.cached, self.linked = dict(self.stored), set(reached)

    def write_back(self, inode, dice=None):
        """Store a file's dirty sectors, or with `dice` some of them."""
        content = self.stored[inode]
        for offset, data in self.dirty.pop(inode, ()):
            if data is None:
                content = content if dice and dice.random() < 0.5 else content[:offset]
            elif dice is None:
                content = _overwritten(content, offset, data)
            else:
                end, share = offset + len(data), dice.choice([0, 0.5, 0.9, 1])
                for sector in range(offset - offset % SECTOR_BYTES, end, SECTOR_BYTES):
                    if dice.random() < share:
                        start = max(sector, offset)
                        piece = data[start - offset : sector + SECTOR_BYTES - offset]
                        content = _overwritten(content, start, piece)
                if dice.random() < 0.5:
                    content = content.ljust(end, b"\0")
        self.stored[inode] = content

    def _persist(self, chosen):
        needed, durable, left = set(), [], []
        for change in reversed(self.changes):
            if chosen(change) or not needed.isdisjoint(change):
                needed.update(change)
                durable.append(change)
            else:
                left.append(change)
        self.changes = left[::-1]
        for change in reversed(durable):
            for slot, inode in change.items():
                if inode is None:
                    self.names.pop(slot, None)
                else:
                    self.names[slot] = inode

    def _change(self, change):
        for directory, name in change:
            self.linked.discard(self.directories[directory].pop(name, None))
        for (directory, name), inode in change.items():
            if inode is not None:
                self.directories[directory][name] = inode
                self.linked.add(inode)
        self.changes.append(change)

    def _find(self, path):
        inode = ROOT
        for name in path.split("/") if path else ():
            if inode not in self.directories:
                raise NotADirectoryError(errno.ENOTDIR, "Not a directory", path)
            if (inode := self.directories[inode].get(name)) is None:
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return inode

    def _slot(self, path):
        parent, _, name = path.rpartition("/")
        if (directory := self._find(parent)) not in self.directories:
            raise error(errno.ENOTDIR, path)
        return directory, name

    def _add(self, operation, path):
        directory, name = slot = self._slot(path)
        if name in self.directories[directory]:
            raise error(errno.EEXIST, path)
        self.step(operation, path)
        inode = len(self.modified)
        self.modified[inode] = time.time_ns()
        self._change({slot: inode})
        return inode

    def describe(self, inode):
        size = len(self.cached.get(inode, b""))
        return SimpleNamespace(
            st_mode=stat.S_IFDIR if inode in self.directories else stat.S_IFREG,
            st_ino=inode,
            st_nlink=int(inode in self.linked),
            st_size=size,
            st_blocks=-(-size // 512),
            st_mtime_ns=self.modified[inode],
            st_mtime=self.modified[inode] / 1e9,
        )

    def fingerprint(self):
        """Equal for disks that read alike."""
        return frozenset(
            (directory, name, self.cached.get(inode))
            for directory, names in self.directories.items()
            for name, inode in names.items()
        )

    # The seam.

    def close(self):
        pass

    def free_bytes(self):
        return self.free

    def open(self, path, flags=os.O_RDONLY):
        if not flags & os.O_CREAT:
            return MemoryFile(self, self._find(path), path)
        inode = self._add("create", path)
        self.cached[inode] = self.stored[inode] = b""
        return MemoryFile(self, inode, path)

    def stat(self, path):
        try:
            return self.describe(self._find(path))
        except ABSENT:
            return None

    def entries(self, path):
        try:
            names = self.directories.get(self._find(path), {})
        except ABSENT:
            return {}
        return {name: inode in self.directories for name, inode in names.items()}

    def rename(self, source, target):
        inode, old, new = self._find(source), self._slot(source), self._slot(target)
        replaced = self.directories[new[0]].get(new[1])
        if replaced in self.directories and inode not in self.directories:
            raise error(errno.EISDIR, target)
        if self.directories.get(replaced):
            raise error(errno.ENOTEMPTY, target)
        self.step("rename", target)
        self._change({old: None, new: inode})

    def unlink(self, path):
        if self.is_directory(path):
            raise error(errno.EISDIR, path)
        if self.stat(path):
            self.step("unlink", path)
            self._change({self._slot(path): None})

    def make_directory(self, path):
        self.directories[self._add("mkdir", path)] = {}

    def remove_directory(self, path):
        if (names := self.directories.get(self._find(path))) != {}:
            raise error(errno.ENOTEMPTY if names else errno.ENOTDIR, path)
        self.step("rmdir", path)
        self._change({self._slot(path): None})

    def sync_directory(self, path):
        inode = self._find(path)
        if self.step("sync directory", path):
            self._persist(lambda change: any(directory == inode for directory, _ in change))
