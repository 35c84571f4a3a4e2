"""The way `overlay`: move this process into a root of its own, made of copy-on-write layers.

With the right to mount, one layer covers each disk. An ordinary user needs a user namespace, in
which no layer may cover a folder that has a mount below it. Such a folder is rebuilt entry by
entry if the user can write to it, and is otherwise read-only.
"""

from __future__ import annotations

import os
import re
import shutil
import socket
import stat
import struct
from contextlib import ExitStack, suppress
from functools import partial

from tfbench_core.isolation import edges, libc, seccomp
from tfbench_core.isolation.layout import (
    KERNEL_FOLDERS,
    SHARED_MEMORY,
    Layout,
    ancestors,
    is_within,
    is_within_any,
    outermost,
)

OWN = "/.tfbench"
"""tfbench's own folders appear below this, where no `rm -r` of the project's finds them."""
LAYERS, UPPER, PLACE = "layers", "upper", "place"
"""A folder in LAYERS has the written files in UPPER. PLACE is a link to their real folder."""

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1 << 12, 1 << 13, 1 << 14, 1 << 17, 1 << 18
_MOUNT_SETATTR, _AT_RECURSIVE, _READ_ONLY = 442, 0x8000, 1
_SYSTEM = ("/bin", "/boot", "/etc", "/lib", "/nix", "/run", "/sbin", "/snap", "/usr", "/var")
_LARGEST_COPY = 2**20


def enter(layout: Layout, scratch: str) -> None:
    """Move this process into the view. It must have one thread."""
    is_privileged = _unshare()
    libc.call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    root = _Root(layout, scratch, is_privileged)
    root.build()
    if os.access(layout.cwd, os.W_OK) and not os.access(root.path + layout.cwd, os.W_OK):
        raise OSError(f"no layer can be mounted over {layout.cwd} with its files in {scratch}")
    os.chdir(root.path)
    libc.call("mount", ".", "/", None, _MOVE, None)
    os.chroot(".")
    os.chdir(layout.cwd)
    _supervise(layout)


def mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    return [os.fsdecode(re.sub(rb"\\(\d{3})", lambda n: bytes([int(n[1], 8)]), e)) for e in escaped]


def _unshare() -> bool:
    """Whether no user namespace was needed. Root would lose the right to others' files in one."""
    with suppress(PermissionError):
        libc.call("unshare", _NEW_MOUNTS)
        return True
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _NEW_USERS | _NEW_MOUNTS)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    return False


class _Root:
    def __init__(self, layout: Layout, scratch: str, is_privileged: bool) -> None:
        self.path = f"{scratch}/root"
        self._layout, self._scratch, self._is_privileged = layout, scratch, is_privileged
        self._mounts = [each for each in mount_points() if not is_within_any(each, KERNEL_FOLDERS)]
        places = [layout.cwd, *layout.project, *layout.named]
        self._ways = {each for place in places for each in (*ancestors(place), place)}
        """The folders that the user's code is likely to write to, and their ancestors."""
        self._count = 0

    def build(self) -> None:
        os.mkdir(self.path)
        self._show("/")
        self._show_shared_memory()
        for path in _sockets():
            with suppress(OSError):
                self._bind(path, path)
        for path in self._layout.writable:
            self._bind(path, path)
        for path in self._layout.own:
            os.makedirs(self.path + OWN + path, exist_ok=True)
            self._bind(path, OWN + path)

    def _show(self, path: str) -> None:
        mounts = outermost(each for each in self._mounts if each != path and is_within(each, path))
        wanted = self._wants_a_layer(path)
        if path == "/proc":
            self._bind(path, path)
        elif wanted and self._add_layer(path, mounts, f"{self._scratch}/{LAYERS}"):
            for mount in mounts:
                with suppress(FileNotFoundError, PermissionError):  # It is out of our reach anyway.
                    self._show(mount)
            for folder in KERNEL_FOLDERS if path == "/" else ():
                self._show(folder)
        elif path == "/" or (wanted and mounts and os.access(path, os.R_OK | os.W_OK)):
            self._rebuild(path)
        else:
            self._bind(path, path, read_only=True)
            inside = (each for each in (*mounts, *self._ways) if is_within(each, path))
            writable = (e for e in inside if e != path and (e in mounts or os.access(e, os.W_OK)))
            for each in outermost(filter(self._wants_a_layer, writable)):
                self._show(each)

    def _wants_a_layer(self, path: str) -> bool:
        if is_within_any(path, KERNEL_FOLDERS) or not os.path.isdir(path):
            return False
        if is_within_any(path, _SYSTEM) and not (path in self._ways and os.access(path, os.W_OK)):
            return False
        return os.access(path, os.X_OK) and not os.statvfs(path).f_flag & os.ST_RDONLY

    def _add_layer(self, path: str, mounts: list[str], within: str) -> bool:
        if mounts and not self._is_privileged:
            return False
        upper = self._new_upper(path, within)
        os.mkdir(work := f"{os.path.dirname(upper)}/work")
        self._fill(path, upper, mounts, is_layer=True)
        if not self._is_privileged:
            # The kernel cannot copy up a folder whose owner the namespace does not know.
            for way in sorted(self._ways):
                is_shown = os.path.isdir(way) and not is_within_any(way, self._layout.hidden)
                if is_shown and is_within(way, path):
                    self._make_folder(path, upper, way)
        features = "redirect_dir=on,metacopy=off,index=off" if self._is_privileged else "userxattr"
        with ExitStack() as stack:
            # By descriptor, since a comma or a colon in a path would be read as a separator.
            options = [features]
            for name, folder in {"lowerdir": path, "upperdir": upper, "workdir": work}.items():
                stack.callback(os.close, descriptor := os.open(folder, os.O_PATH))
                options.append(f"{name}=/proc/self/fd/{descriptor}")
            try:
                libc.call("mount", "overlay", self.path + path, "overlay", 0, ",".join(options))
            except OSError:
                return False
        self._keep_out_of_binds(path)
        return True

    def _rebuild(self, path: str) -> None:
        """Make a private folder with the same entries. Subfolders and large files are mounts."""
        layout, upper = self._layout, self._new_upper(path, f"{self._scratch}/{LAYERS}")
        libc.call("mount", upper, self.path + path, None, _BIND, None)
        self._keep_out_of_binds(path)
        replaced, shown = {*layout.hidden, *layout.copied, *layout.linked}, []
        for entry in (each for each in os.scandir(path) if each.path not in replaced):
            private = f"{upper}/{entry.name}"
            with suppress(PermissionError, FileNotFoundError):
                if entry.is_symlink() or (entry.is_file() and entry.stat().st_size < _LARGEST_COPY):
                    shutil.copy2(entry.path, private, follow_symlinks=False)
                    continue
                (os.mkdir if entry.is_dir() else os.mknod)(private)
                shown.append(entry.path)
                self._show(entry.path)
        self._fill(path, upper, shown, is_layer=False)

    def _keep_out_of_binds(self, path: str) -> None:
        if path == "/":  # It lies in a folder that may be bound into it.
            libc.call("mount", None, self.path, None, _UNBINDABLE, None)

    def _show_shared_memory(self) -> None:
        """Its layer is in memory too, since data loaders pass their batches through it."""
        if not os.path.isdir(SHARED_MEMORY):
            return
        if self._layout.shares_memory:
            self._bind(SHARED_MEMORY, SHARED_MEMORY)
            return
        os.mkdir(memory := f"{self._scratch}/memory")
        libc.call("mount", "tmpfs", memory, "tmpfs", 0, None)
        if not self._add_layer(SHARED_MEMORY, [], memory):
            self._bind(memory, SHARED_MEMORY)

    def _new_upper(self, path: str, within: str) -> str:
        self._count += 1
        os.makedirs(upper := f"{within}/{self._count}/{UPPER}")
        os.symlink(path, f"{within}/{self._count}/{PLACE}")
        _copy_mode(path, upper)
        return upper

    def _fill(self, path: str, upper: str, mounts: list[str], *, is_layer: bool) -> None:
        """Add the layout's hidden, copied and linked files to the upper folder."""
        layout = self._layout

        def belongs(each: str) -> bool:
            return each != path and is_within(each, path) and not is_within_any(each, mounts)

        for each in filter(belongs, outermost(layout.hidden)) if is_layer else ():
            # A character device with the number 0 is how an overlay marks what is deleted.
            os.mknod(self._make_room(path, upper, each), stat.S_IFCHR, 0)
        for each in filter(belongs, {**layout.copied, **layout.linked}):
            layout.supply(each, self._make_room(path, upper, each))

    def _make_room(self, path: str, upper: str, file: str) -> str:
        folder, name = os.path.split(file)
        private = f"{self._make_folder(path, upper, folder)}/{name}"
        with suppress(FileNotFoundError):
            os.unlink(private)
        return private

    def _make_folder(self, path: str, upper: str, folder: str) -> str:
        if folder == path:
            return upper
        private = f"{upper}/{os.path.relpath(folder, path)}"
        if not os.path.isdir(private):
            was_hidden = os.path.lexists(private)
            os.mkdir(self._make_room(path, upper, folder))
            _copy_mode(folder, private)
            if was_hidden:
                family = "trusted" if self._is_privileged else "user"
                os.setxattr(private, f"{family}.overlay.opaque", b"y")
        return private

    def _bind(self, source: str, path: str, *, read_only: bool = False) -> None:
        target = self.path + path
        libc.call("mount", source, target, None, _BIND | _RECURSIVE, None)
        if read_only:
            change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
            libc.call(
                "syscall", _MOUNT_SETATTR, libc.AT_FDCWD, target, _AT_RECURSIVE, change, len(change)
            )


def _copy_mode(real: str, private: str) -> None:
    with suppress(OSError):
        os.chmod(private, stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)


def _sockets() -> set[str]:
    """Return the Unix sockets of servers, such as CUDA's MPS, which a layer would cut off."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}
        return {os.path.realpath(n) for n in names if n.startswith("/") and os.path.exists(n)}
    return set()


def _supervise(layout: Layout) -> None:
    """Start a helper for `edges`. It lives in the view, so it cannot reach a real file either."""
    kinds: list[seccomp.Kind] = ["rename"]
    if layout.writable:
        kinds += ["mkdir", "rmdir", "unlink"]
    ours, helpers = socket.socketpair()
    if child := os.fork():
        os.waitpid(child, 0)
        with ours, helpers:
            try:
                listener = seccomp.install(kinds, offline=layout.offline)
            except OSError:  # Those few calls will then fail, and the files are as safe.
                return
            socket.send_fds(ours, [b"."], [listener])
            os.close(listener)
        return
    try:
        if not os.fork():  # As the script's own child, it would be waited for.
            ours.close()
            (listener,) = socket.recv_fds(helpers, 1, 1)[1]
            os.closerange(0, listener)
            os.closerange(listener + 1, os.sysconf("SC_OPEN_MAX"))
            seccomp.serve(listener, partial(_answer, edges.Edges(layout.writable)))
    finally:
        os._exit(0)


def _answer(edge_cases: edges.Edges, call: seccomp.Call) -> int | None:
    parts = (os.path.split(path.rstrip("/")) for path in call.paths)
    paths = [os.path.join(os.path.realpath(folder), name) for folder, name in parts]
    if (answer := edge_cases.answer(call, paths)) is not None or call.kind != "rename":
        return answer
    mounts = {os.stat(os.path.dirname(path)).st_dev for path in paths}
    if call.flags or not (len(mounts) > 1 or os.path.isdir(paths[0])):
        return None
    edges.rename(*paths)
    return 0
