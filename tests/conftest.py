"""A project folder, and the command line as users call it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings

from runner.errors import RunnerError
from runner.store.claims import Claim
from runner.store.runs import RunFolder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

STRANGER = 54321  # a user that no image and no host knows


@dataclass
class Project:
    root: Path

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "protocol.file.allow=always", *arguments]
        done = subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self):
        self.git("init")
        self.git("add", "--all")
        self.git("commit", "--message=work")
        return self.git("rev-parse", "HEAD")


def await_tidying():
    """A short job's container is removed just after its command has exited."""
    for claim in Claim.all():
        with suppress(RunnerError, OSError):
            if RunFolder(claim.run).load().status == "succeeded":
                claim.is_held(wait=True)


@dataclass
class Cli:
    """Runs `runner` in the project's folder. No call may end in a traceback of ours."""

    folder: Path
    prefix: list = field(default_factory=list)
    uid: int = os.getuid()
    gid: int = os.getgid()

    def __call__(self, *arguments, status=0, env=None, **options):
        options = {"cwd": self.folder, "text": True, "timeout": 900} | options
        done = subprocess.run(
            self.argv(arguments), capture_output=True, env=os.environ | (env or {}), **options
        )
        await_tidying()
        assert 'runner/__main__.py", line' not in str(done.stderr), done.stderr
        assert status is None or done.returncode == status, (done.stdout, done.stderr)
        return done

    def argv(self, arguments):
        return [*self.prefix, sys.executable, "-m", "runner", *map(str, arguments)]

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup
        return subprocess.Popen(self.argv(arguments), cwd=self.folder, **pipes | options)

    def record(self, run="latest"):
        return json.loads(self("show", run, "--json").stdout)

    def plan(self, *arguments):
        return json.loads(self("up", "--dry-run", "--json", *arguments).stdout)


@pytest.fixture(autouse=True)
def runner_home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RUNNER_HOME", str(folder))
    return folder


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")


@pytest.fixture
def cli(project):
    return Cli(project.root)


@pytest.fixture
def unprivileged(project, runner_home, docker_api):
    """Gives a Cli that is not root, and hands it the project as it stands."""

    def cli(*groups):
        if os.getuid():
            return Cli(project.root)
        for folder in (project.root, runner_home):
            for path in (folder, *folder.rglob("*")):
                os.chown(path, STRANGER, STRANGER, follow_symlinks=False)
        socket = Path(getattr(docker_api._custom_adapter, "socket_path", "/"))
        # The right to read, on the host only, lets it load a Python that is root's own.
        prefix = [
            shutil.which("setpriv"),
            f"--reuid={STRANGER}",
            f"--regid={STRANGER}",
            f"--groups={','.join(map(str, (socket.stat().st_gid, *groups)))}",
            "--inh-caps=+dac_read_search",
            "--ambient-caps=+dac_read_search",
            "--securebits=+no_setuid_fixup",
        ]
        return Cli(project.root, prefix, STRANGER, STRANGER)

    return cli


@pytest.fixture
def eventually():
    """Waits for a condition to hold, and gives its value."""

    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never came about"
            time.sleep(0.05)
        return value

    return wait
