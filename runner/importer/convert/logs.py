"""Runner keeps a job's log, so what a script does with its own goes, or becomes `expect`."""

import posixpath
import re
from dataclasses import replace

from runner.importer.convert.outline import Outline, is_program
from runner.importer.findings import Call
from runner.importer.values import (
    Mark,
    Substitution,
    resolve,
    text_of,
    walk,
)

LOG = re.compile(r"(?i)log|\.(out|err)$|^/dev/|nohup|pid$")
_NEGATED = re.compile(r"(^|;|&&)\s*! +e?grep")  # not `if ! grep`, which goes on to fail
_BAD_NEWS = re.compile(r"(?i)error|traceback|exception|fail|fatal|out of memory|\b(nan|oom)\b")
_PIPE = (Mark("|", True, "|"),)


def writes_files(call: Call) -> bool:
    """Whether a redirection of its goes to anything but a log."""
    is_merged = any(re.match("2>&|&>", sign) for sign, _ in call.outputs)
    return not is_merged and any(
        sign in (">", ">>", ">|", "1>", "1>>") and not LOG.search(text_of(file))
        for sign, file in call.outputs
    )


def take_grep(outline: Outline, call: Call, is_last: bool) -> None:
    words = [word for word in call.words[1:] if not text_of(word).startswith("-")]
    options = {letter for word in call.argv if word.startswith("-") for letter in word[1:]}
    decides = ("q" in options or is_last or bool(call.outputs)) and options <= set("qsFan")
    writer = outline.logs.get(text_of(resolve(call.cwd, words[1])), 0) if len(words) == 2 else 0
    is_text = writer and ("F" in options or not re.search(r"[*[^$\\|+?]", text_of(words[0])))
    is_negated = _NEGATED.search(outline.scenario.script.lines[call.line - 1])
    if decides and is_text and (is_negated or _BAD_NEWS.search(text_of(words[0]))):
        cause = "this `grep` seems to look for a failure, and `expect` only looks for success"
        outline.note(call.line, "not converted", cause)
    elif decides and is_text and not outline.reading.status:
        outline.expected.append((words[0], writer))
        outline.note(call.line, "changed", "`grep` is `expect`, and holds for every rank")
    elif "q" in options:
        outline.note(call.line, "not converted", "the spec takes it that this `grep` matches")
    else:
        outline.note(call.line, "dropped", "`grep`: it only prints")


def with_outputs(outline: Outline, call: Call, later: list[Call]) -> Call:
    """Logs are runner's to keep. Any other file that is written needs a shell."""
    files = [(sign, file) for sign, file in call.outputs if not text_of(file).isdigit()]
    paths = [text_of(resolve(call.cwd, file)) for _, file in files]
    outline.logs |= dict.fromkeys(paths, call.line)
    readers = (each for each in later if _stays(each) and each.argv[:3] != call.argv[:3])
    is_read = bool(paths) and any(_reads(each, path) for each in readers for path in paths)
    if not is_read and not writes_files(call):
        for sign, _ in files:
            outline.note(call.line, "dropped", f"`{sign.strip('| ')}`: runner keeps the job's log")
        return replace(call, outputs=())
    words = list(call.words)
    for sign, file in call.outputs:
        if sign == "| tee":
            words += [_PIPE, ("tee",), file]
        elif text_of(file).isdigit() and "&" in sign:
            words.append((Mark(sign + text_of(file), True, sign),))
        else:
            words += [(Mark(sign, True, sign),), file]
    return replace(call, words=tuple(words), outputs=())


def _stays(call: Call) -> bool:
    return is_program(call) or writes_files(call) or call.program in ("cp", "mv", "tar", "if")


def _reads(call: Call, path: str) -> bool:
    folder = posixpath.dirname(path)
    names = (
        {path, folder} - {text_of(call.cwd)} if LOG.search(posixpath.basename(folder)) else {path}
    )
    inner = (w for n in walk(call.nodes()) if isinstance(n, Substitution) for w in n.words)
    texts = (text_of(word).rpartition("=")[2] for word in (*call.words, *inner))
    return any(text_of(resolve(call.cwd, (text,))) in names for text in texts if text)
