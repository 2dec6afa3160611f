"""All that goes into an image, as the very bytes that a build will send."""

import hashlib
from functools import cached_property

from msgspec import Struct
from msgspec.structs import asdict, replace

from runner.environment.lock.pins import Pins
from runner.errors import RunnerError
from runner.model.builder import PREFIX, DockerBuild
from runner.model.image import Environment, LockUse

CONDA_PREFIX = PREFIX / "python"
REVISION = 3  # raise it when the same contents would now give a different image
_NOT_HASHED = ("needs_buildkit",)  # it holds a path of this host


class Base(Struct, frozen=True):
    """An image that a Dockerfile starts from or copies from."""

    name: str
    span: tuple[int, int]  # where the Dockerfile's text names it
    plain: bool = False  # the stacks' own Debian, for which a site may have a stand-in
    copied: bool = False  # by `COPY --from`; no step runs in it


class Project(Struct, frozen=True):
    """A package of the user's, which stays in the code folder."""

    name: str
    version: str
    paths: tuple[str, ...]  # in the container, for `sys.path`
    entry_points: dict[str, dict[str, str]] = {}


class Packages(Struct, frozen=True):
    """Python and conda packages, from however many lists and files."""

    pip: tuple[str, ...] = ()  # requirement lines
    constraints: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # such as `--extra-index-url URL`
    files: dict[str, bytes] = {}  # local archives that these name
    conda: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # host variables that the addresses use, as `${NAME}`


class Framework(Struct, frozen=True):
    """What the stack adds to the spec's packages."""

    pip: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    index: str | None = None
    find_links: str | None = None
    accelerated: bool = False
    unless_present: tuple[str, ...] = ()  # a base that holds one of these needs none of the above


class Contents(Struct, frozen=True, dict=True):
    """The tag is a hash of this and its pins. A build reads no more, but the site's settings."""

    architecture: str
    docker: DockerBuild
    bases: tuple[Base, ...]
    python: str | None  # the version that the spec insists on
    default_python: str  # for a base that has none
    apt: tuple[str, ...]
    framework: Framework
    packages: Packages
    projects: tuple[Project, ...]
    scripts: dict[str, str]  # the stack's set-up scripts, by their paths in the image

    @cached_property
    def inputs(self) -> str:
        """A hash of all that bears on the pins. Locks hold it, so it must stay as it is."""
        names = tuple(project.name for project in self.projects)
        return _hash(replace(self, projects=(), scripts={}), names)

    @cached_property
    def system_inputs(self) -> str:
        """The same, less the Python packages."""
        framework, packages = self.framework, self.packages
        wanted = self.python, self.default_python, self.apt, packages.conda, packages.channels
        return _hash(self.docker, self.bases, wanted, framework.apt, framework.unless_present)

    @property
    def key(self) -> str:
        return _hash(REVISION, self.inputs, self.projects, self.scripts)


class Recipe(Struct, frozen=True):
    environment: Environment
    contents: Contents
    lock: LockUse
    pins: Pins | None = None  # none where the lock is missing or stale
    problems: tuple[RunnerError, ...] = ()  # missing inputs, which forbid a build
    warnings: tuple[str, ...] = ()  # said when it is built


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(_digested(values)).encode()).hexdigest()[:20]


def _digested(value: object) -> object:
    """The value as plain lists, in a fixed order, with each file's hash in place of its bytes."""
    if isinstance(value, bytes):
        return hashlib.sha256(value).digest()
    if isinstance(value, Struct):
        # What is empty is left out, so that a new field changes no hash.
        named = asdict(value)
        return _digested({k: each for k, each in named.items() if each and k not in _NOT_HASHED})
    if isinstance(value, dict):
        return [(name, _digested(value[name])) for name in sorted(value)]
    if isinstance(value, tuple):
        return [_digested(each) for each in value]
    return value
