"""Turn a request into a recipe. It reads each input once, and needs no engine or network."""

import re
from pathlib import Path

from msgspec.structs import replace

from runner.environment.dockerfiles.dockerfile import IMAGE_NAME, read_dockerfile
from runner.environment.inputs import Inputs
from runner.environment.lock.file import in_cache
from runner.environment.packages.requirements import Gathered
from runner.environment.pinning import with_lock
from runner.environment.recipe import CONDA_PREFIX, Base, Contents, Framework, Recipe
from runner.environment.stacks.choice import Choice, choose
from runner.environment.stacks.stack import DEFAULT_PYTHON, PLAIN_BASE, Stack, load_stack
from runner.environment.versions import numbers, satisfies
from runner.errors import UsageError, nearest
from runner.model.builder import PREFIX, DockerBuild
from runner.model.image import DeviceNeeds, Environment, ImageRequest, LockUse

_APT = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?([=/][\w.+~:*-]+)?", re.ASCII)
_PYTHON = re.compile(r"(2\.7|3\.([4-9]|[1-9]\d))(\.\d+)?", re.ASCII)
_PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15", "3.10", "3.9", "3.8", "3.7", "3.6", "2.7")
_DOCKER_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def describe(request: ImageRequest, source: Path, architecture: str) -> Recipe:
    architecture = {v: k for k, v in _DOCKER_ARCHITECTURES.items()}.get(architecture, architecture)
    stack, inputs = load_stack(request.stack, request.places.get("stack", "")), Inputs()
    gathered = _gather(request, source, inputs)
    choice = choose(stack, request, gathered.packages(), architecture)
    settings = choice.settings
    docker, bases = _docker_build(request, stack, choice, source, architecture, inputs)
    python, default_python = _python(request, gathered, settings.python or DEFAULT_PYTHON)
    setup, scripts = _setup(stack, settings.setup, inputs)
    contents = Contents(
        architecture=architecture,
        docker=docker,
        bases=bases,
        python=python,
        default_python=default_python,
        apt=_apt(request.apt, request.places.get("image.apt", "")),
        framework=Framework(
            pip=settings.pip,
            apt=_apt(settings.apt, str(stack.folder / "stack.toml")),
            index=settings.index or None,
            find_links=settings.find_links,
            accelerated=not request.cpu,
            unless_present=choice.unless_present,
        )
        if settings.pip or settings.apt or settings.index or settings.find_links
        else Framework(),
        packages=choice.packages,
        projects=tuple(gathered.projects[folder] for folder in sorted(gathered.projects)),
        scripts=scripts,
    )
    name = "-".join(re.findall("[a-z0-9]+", stack.name.lower())[:6]) or "stack"
    activate = (str(CONDA_PREFIX / "activate.sh"),) if choice.packages.conda else ()
    environment = Environment(
        tag=f"runner-{name[:64]}:{contents.key}",
        needs=DeviceNeeds(
            choice.vendor, choice.toolkit, settings.capability, settings.architectures or ()
        ),
        default_devices=stack.facts.devices,
        env=settings.env | gathered.variables,
        setup=setup + activate,
    )
    lock = request.lock or LockUse(in_cache(contents.inputs))
    problems, warnings = tuple(inputs.problems), tuple(inputs.warnings)
    return with_lock(Recipe(environment, contents, lock, None, problems, warnings))


def _gather(request: ImageRequest, source: Path, inputs: Inputs) -> Gathered:
    gathered = Gathered(source, inputs, request.secrets)
    if source.is_dir():
        gathered.add_own_project()
    for path in request.requirements:
        gathered.add_file(path, request.places.get("image.requirements", ""))
    for line in request.pip:
        gathered.add_line(line, request.spec_folder, request.places.get("image.pip", ""))
    return gathered


def _python(request: ImageRequest, gathered: Gathered, default: str) -> tuple[str | None, str]:
    """The version to insist on, if any, and the one for a base that has no Python."""
    if request.python is not None:
        if not _PYTHON.fullmatch(request.python):
            fix = 'Give 2.7, or 3.4 or later, in quotes: "3.10" or "3.10.14".'
            place = request.places.get("image.python", "")
            raise UsageError(f"`{request.python}` is not a version of Python", fix, place)
        return request.python, request.python
    asked = ",".join(filter(None, gathered.python))
    pinned = re.findall(r"==\s*(\d+\.\d+(?:\.\d+)?)", asked)
    for version in (*sorted(pinned, key=len, reverse=True), default, *_PYTHONS):
        # A bare 3.11 gets its newest patch.
        if satisfies(version if len(numbers(version)) > 2 else f"{version}.99", asked):
            own_system = request.base or request.dockerfile
            insist = pinned or version != default or not own_system
            return version if insist else None, version
    place = request.places.get("image.requirements", "")
    raise UsageError(f"no Python satisfies `{asked}`", "Name one with `python` in [image].", place)


def _setup(
    stack: Stack, names: tuple[str, ...], inputs: Inputs
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Each script's path in the image, and the text of those that the stack's folder gives."""
    paths = {name: str(PREFIX / "setup" / name) for name in names}  # an absolute name stays
    place = str(stack.folder / "stack.toml")
    own = {
        paths[name]: inputs.text(stack.folder / name, place) for name in names if name[:1] != "/"
    }
    return tuple(paths.values()), own


def _apt(names: tuple[str, ...], place: str) -> tuple[str, ...]:
    for name in names:
        if not _APT.fullmatch(name):
            fix = 'Give one package an item, like "ffmpeg" or "git=1:2.39.5-0+deb12u2".'
            raise UsageError(f"`{name}` is not an apt package", fix, place)
    return tuple(sorted(set(names)))


def _docker_build(
    request: ImageRequest,
    stack: Stack,
    choice: Choice,
    source: Path,
    architecture: str,
    inputs: Inputs,
) -> tuple[DockerBuild, tuple[Base, ...]]:
    places, path = request.places, request.dockerfile or stack.folder / "Dockerfile"
    if request.base is not None and not IMAGE_NAME.fullmatch(request.base):
        fix = 'Write it like "python:3.11-slim", in lower case.'
        cause = f"`{request.base}` is not an image's name"
        raise UsageError(cause, fix, places.get("image.base", ""))
    known = len(inputs.problems)
    text = inputs.text(path, places.get("image.dockerfile" if request.dockerfile else "stack", ""))
    if len(inputs.problems) > known:
        return DockerBuild(""), ()

    # BuildKit sets the platform's arguments by itself; the classic builder would leave them empty.
    machine = _DOCKER_ARCHITECTURES.get(architecture, architecture)
    platform = {"ARCH": machine, "OS": "linux", "PLATFORM": f"linux/{machine}"}
    offered = {side + key: value for side in ("TARGET", "BUILD") for key, value in platform.items()}
    stack_base = choice.settings.base
    if request.base or (stack_base and not request.dockerfile):
        offered["BASE"] = request.base or stack_base or ""
    elif not re.search(r"(?im)^[^\S\n]*ARG\s+BASE=", text):
        offered["BASE"] = stack_base or PLAIN_BASE
    args = offered | request.args
    needs = read_dockerfile(text, path, args)
    for name in request.args.keys() - needs.declared.keys():
        fix = nearest(name, needs.declared, "arguments")
        raise UsageError(f"{path} has no `ARG {name}`", fix, places.get("image.args", ""))
    if request.base and "BASE" not in needs.declared:
        fix = "Start it with `ARG BASE` and `FROM $BASE`, or drop `base`."
        raise UsageError(f"{path} names its own base", fix, places.get("image.base", ""))

    stock = not request.base and args.get("BASE") == PLAIN_BASE
    bases = tuple(
        replace(base, plain=stock and "BASE" in text[slice(*base.span)]) for base in needs.bases
    )
    files = {}
    if needs.sources:
        from runner.environment.dockerfiles.context import gather_context

        files = gather_context(path, needs.sources, source, inputs)
    used = {name: value for name, value in args.items() if name in needs.declared}
    return DockerBuild(text, files, used, needs.buildkit), bases
