"""A real sshd on loopback, with throwaway keys. Each key logs in to a different kind of host."""

import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kernelscope.worker.client import Engines
from kernelscope.worker.remote.registry import Registry

PYTHON = shlex.quote(sys.executable)
WORKER = f"exec {PYTHON} -P -m kernelscope worker"
OLDER = "import kernelscope.schema.version as v; v.VERSION = '0.0.1'; import kernelscope.__main__"
LOGINS = {
    "gpu": None,
    "second": None,
    "banner": f"echo Welcome to the cluster; printf 'Quota: 93%%'; {WORKER}",
    "menu": "echo Please renew your account first; exit 1",
    "bare": "PATH=/nowhere; kernelscope worker",
    "older": f"exec {PYTHON} -P -c {shlex.quote(OLDER)} worker",
}


@pytest.fixture(scope="session")
def sshd(tmp_path_factory, program):
    """Puts an `ssh` first on the PATH that is the real one, with a config of ours."""
    server, client, folder = program("sshd"), program("ssh"), tmp_path_factory.mktemp("ssh")
    for name in ("host", "stranger", *LOGINS):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    keys = []
    for name, command in LOGINS.items():
        (folder / f"{name}.sh").write_text(command or "")
        keys.append(f'command="exec sh {folder}/{name}.sh" ' * bool(command) + (folder / f"{name}.pub").read_text())
    (folder / "keys").write_text("".join(keys))
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    for name, line in (
        ("kernelscope", f"exec {PYTHON} -P -m kernelscope"),
        ("ssh", f"exec {client} -F {folder}/config"),
    ):
        (folder / name).write_text(f'#!/bin/sh\n{line} "$@"\n')
        (folder / name).chmod(0o755)
    path = f"{folder}:{os.environ['PATH']}"
    passed = {name: os.environ[name] for name in ("PYTHONPATH", "OMP_NUM_THREADS") if name in os.environ}
    variables = passed | {"PATH": path, "XDG_CACHE_HOME": folder / "cache"}
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/keys\nPidFile none\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\n"
        "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()) + "\n"
    )
    (folder / "config").write_text(
        f"Host unknown\n UserKnownHostsFile {folder}/none\nHost *\n HostName 127.0.0.1\n Port {port}\n"
        f" UserKnownHostsFile {folder}/known\n IdentitiesOnly yes\n IdentityFile {folder}/%n\n"
    )
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen([server, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as daemon:
        while "listening" not in ((folder / "log").read_text() if (folder / "log").exists() else ""):
            assert daemon.poll() is None
            time.sleep(0.02)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", path)
            yield folder
        daemon.terminate()


@pytest.fixture
def remote(sshd, tmp_path):
    """Engines that have met no worker yet. Their log is `remote.lines`."""
    lines = []
    pool = Engines(tmp_path, lines.append, workers=Registry(tmp_path / "workers.json"))
    pool.lines = lines
    yield pool
    pool.close()
