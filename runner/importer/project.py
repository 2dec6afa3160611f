"""What a project's own files tell of its stack, Python and packages."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

MAX_FILES = 200
_READ_BYTES = 2**16

_SIGNS = {
    "ascend-cann": r"mindspore|ascend|hccl|\bnpu|RANK_(TABLE|SIZE|ID)|\bmsrun",
    "paddle": r"paddle|\bFLAGS_(fraction|eager|cudnn|sync|fast|selected)|fleetrun",
    "tensorflow-tpu": r"tensorflow|tpu|\bt2t-|gs://",
    "pytorch-gpu": r"torch|deepspeed|accelerate\b|lightning|\bddp\b|fairseq|\bmmcv|\bXRT_",
}
_FRAMEWORKS = {"mindspore": "ascend-cann", "mindspore_lite": "ascend-cann", "paddle": "paddle"}
_FRAMEWORKS |= {"tensorflow": "tensorflow-tpu", "torch": "pytorch-gpu"}
_LISTS = ("requirements.txt", "environment.yml", "environment.yaml", "pyproject.toml", "setup.py")
_IMPORT = re.compile(r"(?m)^(?:import ([\w., ]+)|from (\w+))")
_PYTHON_2 = re.compile(r"(?m)^[^\S\n]*print [\"'\w]|^import cPickle|\bxrange\(")
# Modules whose package is beyond doubt. Any other name on PyPI may be a stranger's.
_PACKAGES = {
    name: name
    for name in "numpy scipy pandas matplotlib tqdm transformers datasets timm einops wandb six"
    " torchvision torchaudio tensorboard h5py requests sentencepiece omegaconf peft accelerate"
    " diffusers safetensors seaborn xgboost lightgbm click nltk regex jax flax lightning".split()
}
_PACKAGES |= {"sklearn": "scikit-learn", "PIL": "pillow", "yaml": "pyyaml", "absl": "absl-py"}
_PACKAGES |= {"cv2": "opencv-python-headless", "hydra": "hydra-core", "skimage": "scikit-image"}
_PACKAGES |= {"pytorch_lightning": "pytorch-lightning"}


@dataclass(frozen=True)
class Project:
    stack: str
    evidence: str  # for the stack, in words
    python: str | None
    version: str | None
    requirements: Path | None
    pip: tuple[str, ...]  # from the imports, where no file lists the packages
    unknown: tuple[str, ...]  # imports whose package is not known


def survey(source: Path, folder: Path, entries: Sequence[Path], script: str = "") -> Project:
    """`entries` are the programs that are run. `script` is the launch script, less its comments."""
    folders = [each for each in (folder, *folder.parents) if each.is_relative_to(source)]
    folders = [*(p.parent for p in entries if p.is_relative_to(source)), *folders]
    lists = [f / name for name in _LISTS for f in folders if _lists_packages(f / name)]
    files = list(islice(python_files(source), MAX_FILES))
    texts = {path: read(path) for path in (*entries, *files)}
    own = {part.removesuffix(".py") for path in texts for part in path.parts}
    direct = Counter(name for path in entries for name in _imports(texts[path]))
    everywhere = Counter(name for text in texts.values() for name in _imports(text))
    listed = read(lists[0]) if lists else ""
    stack, evidence = next(
        (
            found
            for found in (
                _imported(direct, "the program imports"),
                _signed(script, "the script names"),
                _imported(everywhere, "the project imports"),
                _signed(re.sub("(?i)tpu", "", listed), "the project's packages include"),
                ("pytorch-gpu", "the script uses GPUs, and names no framework")
                if re.search("(?i)cuda|gpu", script)
                else None,
            )
            if found
        ),
        ("python", "nothing names a framework"),
    )
    foreign = sorted(everywhere.keys() - own - sys.stdlib_module_names - _FRAMEWORKS.keys())
    return Project(
        stack=stack,
        evidence=evidence,
        python=_python(script, folders, [texts[path] for path in entries]),
        version=_version(script, stack, list(texts.values()), listed),
        requirements=next(iter(lists), None),
        pip=() if lists else tuple(_PACKAGES[name] for name in foreign if name in _PACKAGES),
        unknown=() if lists else tuple(name for name in foreign if name not in _PACKAGES),
    )


def python_files(source: Path) -> Iterator[Path]:
    """Nearest first. Data folders may be huge, so it stops after a while."""
    waiting = [source]
    for folder in islice(waiting, MAX_FILES):
        try:
            with os.scandir(folder) as scan:
                entries = sorted(islice(scan, 1000), key=lambda entry: entry.name)
        except OSError:
            continue
        if folder != source and any(
            entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries
        ):
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "outputs")):
                waiting.append(Path(entry.path))
            elif entry.name.endswith(".py"):
                yield Path(entry.path)


def read(path: Path) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_READ_BYTES)


def _imports(text: str) -> list[str]:
    names = (name for match in _IMPORT.findall(text) for name in "".join(match).split(","))
    return [found[0] for name in names if (found := re.search(r"\w+", name))]


def _lists_packages(path: Path) -> bool:
    text = read(path)
    return bool(text.strip()) and (
        path.suffix in (".txt", ".yml", ".yaml")
        or bool(re.search("dependencies|install_requires", text))
    )


def _imported(counts: Counter[str], words: str) -> tuple[str, str] | None:
    name = next((name for name, _ in counts.most_common() if name in _FRAMEWORKS), None)
    return (_FRAMEWORKS[name], f"{words} {name}") if name else None


def _signed(text: str, words: str) -> tuple[str, str] | None:
    text = re.sub("(?i)output|input", "", text)
    if re.search(r"(?i)torch|\bXRT_", text) and not re.search("(?i)paddle|mindspore", text):
        return "pytorch-gpu", f"{words} torch"
    found = ((stack, re.search(signs, text, re.IGNORECASE)) for stack, signs in _SIGNS.items())
    return next(((stack, f"{words} {sign[0]}") for stack, sign in found if sign), None)


def _python(script: str, folders: list[Path], entries: list[str]) -> str | None:
    named = re.search(
        r"\bpython(2\.7|3\.\d+)\b(?!/)|module load.*\bpython/([23]\.\d+)|\b(python2)\b", script
    )
    if named:
        return named[1] or named[2] or "2.7"
    for folder in folders:
        if version := re.match(r"(3\.\d+|2\.7)\b", read(folder / ".python-version")):
            return version[1]
    return "2.7" if any(_PYTHON_2.search(text) and "six" not in text for text in entries) else None


def _version(script: str, stack: str, texts: list[str], listed: str) -> str | None:
    """Of the framework, where the list of packages does not name it."""
    if re.search(
        r"(?im)^\W*(py)?(torch|tensorflow|paddlepaddle|mindspore)(-[cg]pu)?\s*[=<>~]", listed
    ):
        return None
    if loaded := re.search(
        r"(?im)^[^\S\n]*(?:module load|ml) .*(?:torch|tensorflow)\S*?/(\d+\.\d+(?:\.\d+)?)\b",
        script,
    ):
        return loaded[1]
    if stack == "tensorflow-tpu" and any(
        re.search(r"\btf\.contrib\b|tensorflow\.contrib", text) for text in texts
    ):
        return "1.15"
    return None
