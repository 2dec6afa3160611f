"""What building an image would read of this host, for the grants."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import field

from runner.environment.inputs import MAX_TOTAL, Inputs
from runner.environment.packages.requirement_lines import ARCHIVES
from runner.environment.packages.requirements import Gathered
from runner.environment.stacks.stack import load_stack
from runner.model.image import ImageRequest


class _Noted(Inputs):
    places: dict[Path, str] = field(default_factory=dict)

    def content(self, path: Path, place: str, limit: int = MAX_TOTAL) -> bytes | None:
        self.places.setdefault(path, place)
        is_archive = limit == MAX_TOTAL and path.name.endswith(ARCHIVES)  # which names no others
        return b"" if is_archive else super().content(path, place, limit)


def host_files(request: ImageRequest, source: Path) -> Iterator[tuple[Path, str]]:
    """Each file, and each folder that a Dockerfile may copy from, with the place that names it."""
    places, noted = request.places, _Noted()
    gathered = Gathered(source, noted, request.secrets)
    for path in request.requirements:
        gathered.add_file(path, places.get("image.requirements", ""))
    for line in request.pip:
        gathered.add_line(line, request.spec_folder, places.get("image.pip", ""))
    yield from noted.places.items()
    if file := request.dockerfile:
        yield from ((path, places.get("image.dockerfile", "")) for path in (file, file.parent))
    if (folder := Path(request.stack)).is_absolute():
        facts = load_stack(request.stack).facts
        scripts = (name for each in (facts, *facts.release, *facts.variant) for name in each.setup)
        names = (".", "Dockerfile", *(name for name in scripts if not name.startswith("/")))
        yield from ((folder / name, places.get("stack", "")) for name in names)
