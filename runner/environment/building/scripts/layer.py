"""Turn staged packages into a layer for this image. Runs in it, as root, on 2.7 and later.

It reads layer.json, writes the tar file that its argument names, and prints a result. The image
itself is only read. The layer gives the same files as installing everything on the bare system.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile

from bytecode import batches
from installed import bytecode_path, distributions, files_of, files_under, lines_of, native
from packing import BUFFER, Tree

TYPE_CHECKING = False  # Python 2 has no `typing`
if TYPE_CHECKING:
    from collections.abc import Collection  # noqa: F401
    from typing import BinaryIO  # noqa: F401

    Files = dict[str, dict[str, str]]  # package -> path -> hash

# Installers note times, and addresses that may hold a login, in these.
NOTES = r"\.dist-info/(direct_url\.json|uv_cache\.json|uv_build\.json|REQUESTED)"
STAGED = re.compile(r"(?:local/)?(lib(?:64)?/python[^/]*/(?:site|dist)-packages/)?(.*)", re.S)

with open("layer.json") as file:
    work = json.load(file)
own, OWN = work["own"], work["own_name"]
PACKAGES = os.path.realpath(native(work["packages"]))
ROOT = os.path.normpath(PACKAGES + "/../../..")


def place(stage, path):  # type: (str, str) -> str
    """Where a staged file belongs in the image."""
    in_packages, rest = STAGED.findall(path[len(stage) + 1 :])[0]
    return os.path.join(PACKAGES if in_packages else ROOT, rest)


def read_stages(stages):  # type: (list[str]) -> tuple[dict[str, str], Files]
    """The source of each file, and the files of each package with their hashes."""
    sources, packages = {}, {}  # type: dict[str, str], Files
    for stage in map(native, stages):
        paths = [each for each in files_under(stage) if not re.search(NOTES + "$", each)]
        paths = [each for each in paths if each not in (stage + "/.lock", stage + "/CACHEDIR.TAG")]
        sources.update((place(stage, path), path) for path in paths)
        metadata = [re.match(r"(.*?-packages)/[^/]*-info\b", each) for each in paths]
        for name, _, info in distributions({match.group(1) for match in metadata if match}):
            packages[name] = {place(stage, path): each for path, each in files_of(info).items()}
            if os.path.isfile(info + "/RECORD"):
                rows = sorted(
                    row for row in lines_of(info + "/RECORD") if not re.search(NOTES, row)
                )
                os.remove(info + "/RECORD")  # it may be a link into the cache
                with open(info + "/RECORD", "wb") as record:
                    record.write(as_bytes("\n".join(rows + [""])))
    return sources, packages


def as_bytes(text):  # type: (str | bytes) -> bytes
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def clashing(staged, kept, going):  # type: (Files, Files, Files) -> list[str]
    """The packages that disagree on a file with one that comes or goes, and with those in turn."""
    claims = {}  # type: dict[str, list[tuple[str, str]]]
    for packages in (staged, kept, going):
        for name, files in packages.items():
            for path, content in files.items():
                claims.setdefault(path, []).append((name, content or name))
    disputes = [
        {name for name, _ in each} for each in claims.values() if len(set(dict(each).values())) > 1
    ]
    names, found = set(staged) | set(going), set()  # type: set[str], set[str]
    while True:
        more = set().union(*[each for each in disputes if each & names]) - found
        if not more:
            return sorted(name for name in found if name in staged or name in kept)
        found, names = found | more, names | more


def with_bytecode(paths):  # type: (Collection[str]) -> set[str]
    return set(paths) | {bytecode_path(path) for path in paths if path.endswith(".py")}


def plan_bytecode(sources, staged, scratch):  # type: (dict[str, str], Files, str) -> dict[str, str]
    """Writes the compiler's work. Gives the place where each file of bytecode will appear."""
    listed = set().union(*staged.values())
    groups = [staged[name] for name in sorted(staged)] + [set(sources) - listed]
    work, outputs = [], []  # type: list[list[list[str]]], list[tuple[str, str]]
    for paths in groups:
        jobs = []
        for path in sorted(paths):
            if path in sources and path.startswith(PACKAGES) and is_imported(path[len(PACKAGES) :]):
                outputs.append((bytecode_path(path), "%s/%d" % (scratch, len(outputs))))
                jobs.append([sources[path], path, outputs[-1][1]])
        work += batches(jobs)
    with open(scratch + "/work", "w") as file:
        file.write(json.dumps(work))
    return dict(outputs)


def is_imported(path):  # type: (str) -> bool
    """Packages' own test suites can be half of all the compiling, and no job imports them."""
    return path.endswith(".py") and "/tests/" not in path


def main(layer, scratch):  # type: (BinaryIO, str) -> dict[str, object]
    sources, staged = read_stages(work["stages"] + work.get("again", []))
    old_own = set(map(native, work["own_paths"]))
    kept, going, covered = {}, {}, {}  # type: Files, Files, dict[str, set[str]]
    for name, _, info in distributions([PACKAGES] + sys.path[1:] * bool(own["replaced"])):
        is_here = os.path.realpath(os.path.dirname(info)) == PACKAGES
        if info + "/RECORD" in old_own:
            continue
        if is_here and (name in work["kept"] or name in work["going"]):
            (kept if name in work["kept"] else going)[name] = files_of(info)
        elif name in own["replaced"] or (is_here and name in staged):
            covered.setdefault(name if name in staged else OWN, set()).update(files_of(info))
    if "again" not in work and clashing(staged, kept, going):
        return {"clashing": clashing(staged, kept, going)}

    bytecode = plan_bytecode(sources, staged, scratch)
    argv = [sys.executable, "-B", "-S", "bytecode.py", scratch + "/work"]
    compiler = subprocess.Popen(argv) if bytecode else None
    tree = Tree(layer, work["time"], PACKAGES, map(native, work["made_folders"]))
    staying = with_bytecode(set().union(*kept.values()))
    leaving = with_bytecode(set().union(*going.values()).union(*covered.values()))
    for path, source in sources.items():
        tree.add_file(path, source)
    own_paths = old_own
    if OWN not in work["kept"]:
        leaving |= old_own
        own_paths = set()
        for kind, mode in (("texts", 0o644), ("programs", 0o755), ("links", None)):
            own_paths |= {tree.add(native(k), as_bytes(v), mode) for k, v in own[kind].items()}
    for path in leaving - staying:
        tree.remove(path)
    for path in (sys.executable, os.path.realpath(sys.executable), PACKAGES):
        tree.open_way_to(path)
    for path in own["shared"]:
        tree.share(native(path))

    files = dict({name: with_bytecode(each) for name, each in staged.items()}, **{OWN: own_paths})
    ours = staying | leaving
    lasting = set(covered)
    lasting.update(name for name in files if any(map(tree.exists, files[name] - ours - old_own)))
    if set(sources) - set().union(*files.values()):  # files that no RECORD would take out again
        lasting.update(staged)
    tree.write_ahead(but=bytecode)
    if compiler and compiler.wait():
        sys.exit("Compiling the packages failed.")
    for path, source in bytecode.items():
        if os.path.exists(source):
            tree.add_file(path, source)
    sha256 = tree.finish()
    return {
        "sha256": sha256,
        "sizes": {name: sum(tree.sizes.get(path, 0) for path in files[name]) for name in files},
        "lasting": sorted(lasting),
        "own_paths": sorted(own_paths),
        "made_folders": sorted(tree.made),
    }


scratch = tempfile.mkdtemp()
with open(sys.argv[1], "wb", BUFFER) as layer:
    result = main(layer, scratch)
sys.stdout.write("\nRESULT " + json.dumps(result) + "\n")
shutil.rmtree(scratch)
