"""A Docker engine of one's own, for the fault tests and the benchmarks."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import docker


class OwnEngine:
    """A second dockerd that shares nothing with the machine's, and leaves its network alone."""

    def __init__(self, folder, as_root, driver):
        self.folder, self.as_root, self.driver = folder, as_root, driver
        self.endpoint = f"unix://{folder}/socket"
        (folder / "daemon.json").write_text("{}")

    def start(self):
        folder = self.folder
        options = f"""
            --host={self.endpoint} --group={os.getgid()} --config-file={folder}/daemon.json
            --data-root={folder}/data --exec-root={folder}/exec --pidfile={folder}/pid
            --containerd-namespace={folder.name} --containerd-plugins-namespace={folder.name}-p
            --bridge=none --iptables=false --ip-forward=false --ip-masq=false
            --storage-driver={self.driver}
        """
        # With no bridge of its own, dockerd would delete the machine's `docker0`.
        argv = [*self.as_root, "unshare", "--net", "dockerd", *options.split()]
        with (folder / "log").open("a") as log:
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)
        while True:
            assert self.process.poll() is None, (folder / "log").read_text()
            try:
                self.api = docker.APIClient(self.endpoint, timeout=300)
                return
            except docker.errors.DockerException:
                time.sleep(0.1)

    def stop(self):
        subprocess.run([*self.as_root, "kill", (self.folder / "pid").read_text()], check=True)
        self.process.wait()


@contextmanager
def own_engine(as_root, driver):
    """`as_root` are the words that make a command run as root."""
    folder = Path(f"/tmp/engine-{os.urandom(4).hex()}")  # a socket's path must be short
    folder.mkdir()
    engine = OwnEngine(folder, as_root, driver)
    try:
        engine.start()
        try:
            yield engine
        finally:
            engine.stop()
    finally:
        subprocess.run(
            [*as_root, "umount", "-q", folder / "exec/netns/default"], capture_output=True
        )
        subprocess.run([*as_root, "rm", "-rf", "--one-file-system", folder], check=True)
