"""Confining a shell command with bubblewrap or a container."""

import os
import shutil
import subprocess
from typing import NamedTuple

from tickwork.blueprints.policy import Sandbox
from tickwork.components.tools import ToolError

ENGINE_VARIABLE = "TICKWORK_CONTAINER_COMMAND"
ENGINES = ("docker", "podman", "nerdctl")
PROBE_SECONDS = 20

_working: set[tuple[str, ...]] = set()  # The probes that passed. One that failed is tried again.


class ShellCommand(NamedTuple):
    """How to start a command, and how to stop what killing its process group does not reach."""

    argv: list[str]
    cleanup: list[str] | None = None


def shell_program() -> str:
    """Return the shell that runs commands outside a container."""
    return shutil.which("bash") or "/bin/sh"


def check_sandbox(sandbox: Sandbox | None) -> str | None:
    """Return why a sandbox cannot be used here, or None if it can. This call blocks."""
    if sandbox is None or sandbox.kind == "none":
        return None
    try:
        _mounts(sandbox, os.sep)
        if sandbox.kind == "namespace":
            probe = (*_bubblewrap(sandbox), "--", "/bin/sh", "-c", ":")
        else:
            _image(sandbox)
            probe = (_engine(sandbox), "info")
        if probe not in _working:
            done = subprocess.run(
                probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_SECONDS
            )
            if done.returncode:
                said = " ".join(done.stderr.decode(errors="replace").split())[:300]
                raise ToolError(f"{probe[0]} failed: {said or f'exit code {done.returncode}'}")
            _working.add(probe)
    except (ToolError, OSError, subprocess.TimeoutExpired) as error:
        return f"the {sandbox.kind} sandbox is unavailable: {error}"
    return None


def confine(sandbox: Sandbox, argv: list[str], workdir: str) -> ShellCommand:
    """Wrap `SHELL -c COMMAND` so that it runs in the sandbox. The workdir keeps its path."""
    mounts = [(workdir, workdir, "rw"), *_mounts(sandbox, workdir)]
    mounts.sort(key=lambda mount: len(mount[1]))  # No mount then hides one that is inside it.
    if sandbox.kind == "namespace":
        options = _bubblewrap(sandbox)
        for source, target, mode in mounts:
            options += ["--bind" if mode == "rw" else "--ro-bind", source, target]
        return ShellCommand([*options, "--chdir", workdir, "--", *argv])
    engine = _engine(sandbox)
    name = f"tickwork-{os.urandom(8).hex()}"
    options = [engine, "run", "--rm", "--init", "--name", name, "--workdir", workdir]
    options += ["--cap-drop", "ALL", "--security-opt", "no-new-privileges", "--env", "HOME=/tmp"]
    if os.path.basename(engine) == "podman" and os.getuid():
        options += ["--userns", "keep-id"]
    else:
        options += ["--user", f"{os.getuid()}:{os.getgid()}"]
    if not sandbox.network:
        options += ["--network", "none"]
    for mount in mounts:
        options += ["--volume", ":".join(mount)]
    options += ["--entrypoint", "sh", _image(sandbox), *argv[1:]]
    return ShellCommand(options, cleanup=[engine, "rm", "--force", name])


def _bubblewrap(sandbox: Sandbox) -> list[str]:
    program = shutil.which("bwrap")
    if program is None:
        raise ToolError("bwrap is not on PATH. Install bubblewrap, which needs Linux.")
    options = [program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    options += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    # A read-only mount does not stop connections to sockets, so the usual places for them go.
    options += ["--tmpfs", "/tmp", "--tmpfs", "/run", "--setenv", "TMPDIR", "/tmp"]
    if sandbox.network:
        resolver = os.path.realpath("/etc/resolv.conf")
        options += ["--share-net", "--ro-bind-try", resolver, resolver]
    return options


def _engine(sandbox: Sandbox) -> str:
    chosen = os.environ.get(ENGINE_VARIABLE) or sandbox.engine
    names = [chosen] if chosen else ENGINES
    for name in names:
        program = shutil.which(name)
        if program:
            return program
    raise ToolError(f"none of {', '.join(names)} is on PATH. Install one or set {ENGINE_VARIABLE}.")


def _image(sandbox: Sandbox) -> str:
    if not sandbox.image or sandbox.image.startswith("-"):
        raise ToolError('it names no image. Add one, such as image = "debian:stable-slim".')
    return sandbox.image


def _mounts(sandbox: Sandbox, workdir: str) -> list[tuple[str, str, str]]:
    """Split each `SOURCE[:TARGET][:ro|rw]` into its three parts. Read-only is the default."""
    mounts = []
    for entry in sandbox.mounts:
        parts = entry.split(":")
        mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "ro"
        if len(parts) > 2 or not all(parts):
            raise ToolError(f"the mount {entry!r} is not written as SOURCE[:TARGET][:ro|rw].")
        paths = [
            os.path.normpath(os.path.join(workdir, os.path.expanduser(part))) for part in parts
        ]
        mounts.append((paths[0], paths[-1], mode))
    return mounts
