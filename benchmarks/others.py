"""Every other command, on a small project and on a large one."""

import json
import os
import random
import shutil
from pathlib import Path

from benchmarks.rig import RUNNER, Rig, settled
from benchmarks.timing import Side, quietly

JOB = """
import json, os, sys
out, scale, rate = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
for number in range(10 * scale):
    os.makedirs(f"{out}/{number // 100}", exist_ok=True)
    with open(f"{out}/{number // 100}/{number}.txt", "w") as file:
        file.write(str(number * rate) * 100)
with open(f"{out}/metrics.jsonl", "w") as file:
    file.writelines(json.dumps({"step": n, "score": n * rate}) + "\\n" for n in range(100 * scale))
sys.stdout.writelines(f"step {n} loss {rate / (n + 1):.6f}\\n" for n in range(1000 * scale))
"""
SPEC = """
run = "python main.py {{out}} {scale} {{rate}}"
params.rate = 0.1
data.images = "images"
metrics = {{ loss = "loss", score = {{ file = "{{out}}/metrics.jsonl" }} }}
"""
COMMANDS = (
    "schema", "stacks", "doctor", "bootstrap", "check tasks.toml", "lock tasks.toml",
    "up tasks.toml t0 --dry-run", "init -o made.toml --no-ci --force",
    "import train.sh -o made.toml --force", "show {first}", "show {first} --json",
    "logs {first}", "logs {first} -n 10", "wait {first}", "ps", "ps --all",
    "diff {first} {second}", "compare {first} {second}", "compare job.toml",
    "compare {first} {second} --html made.html", "gc --dry-run",
    "save {first} --outputs --data -o made.zst", "load {bundle}", "up job.toml",
    "smoke job.toml", "replay {first} --verify", "shell job.toml -- true",
    "exec {active} true", "stop {active}",
)  # fmt: skip


class World:
    """Everything in it is `scale` times as much: code, data, outputs, logs, runs and tasks."""

    def __init__(self, rig: Rig, scale: int) -> None:
        self.env = rig.home(f"home-{scale}")
        self.folder = rig.project(f"world{scale}", SPEC.format(scale=scale), main_py=JOB)
        self._write_files(scale)
        self._write_specs(scale)
        self.first, self.second = (self._run("up", "job.toml", f"rate={n}") for n in (1, 2))
        self.ask("save", self.first, "--outputs", "--data", "-o", "../bundle.zst")
        self.bundle = (rig.scratch / "bundle.zst").rename(rig.scratch / f"bundle{scale}.zst")
        self._add_history(self._run("up", "idle.toml", "seconds=0"), 5 * scale)
        self.active = ""

    def ask(self, *words: object) -> str:
        return quietly(RUNNER, *words, folder=self.folder, env=self.env)

    def start(self) -> None:
        self.active = self.ask("up", "idle.toml", "--detach")
        self.ask("exec", self.active, "true")

    def _run(self, *words: str) -> str:
        run = self.ask(*words, "--detach")
        self.ask("wait", run)
        return run

    def _write_files(self, scale: int) -> None:
        chance = random.Random(scale)
        for top, count, suffix in (("code", 10, "py"), ("images", 100, "jpg")):
            for number in range(count * scale):
                (folder := self.folder / f"{top}/{number // 200}").mkdir(
                    parents=True, exist_ok=True
                )
                (folder / f"{number}.{suffix}").write_text(f"value = {chance.random()}\n" * 40)
        (self.folder / ".gitignore").write_text("outputs/\nimages/\nmade*\n")
        quietly("git", "init", folder=self.folder)
        quietly("git", "add", ".", folder=self.folder)

    def _write_specs(self, scale: int) -> None:
        head = "".join((self.folder / "job.toml").read_text().splitlines(keepends=True)[:2])
        (self.folder / "idle.toml").write_text(
            f'{head}run = "sleep {{seconds}}"\nparams.seconds = 99'
        )
        count = max(1, scale // 10)
        tasks = (
            f'[tasks.t{n}]\nrun = "python main.py --n {{n}}"\nparams.n = {n}\n'
            for n in range(count)
        )
        (self.folder / "tasks.toml").write_text(head + "".join(tasks))
        steps = (
            f'RATE_{n}=${{RATE_{n}:-0.{n}}}\nif [ -d "code" ]; then echo "step {n}"; fi\n'
            f"python main.py --rate $RATE_{n} --save_dir results/{n}\n"
            for n in range(count)
        )
        (self.folder / "train.sh").write_text("#!/bin/bash\nset -e\n" + "".join(steps))

    def _add_history(self, run: str, count: int) -> None:
        first = Path(self.env["RUNNER_HOME"], "runs", run)
        record = (first / "record.json").read_text()
        for number in range(count):
            old = shutil.copytree(first, first.with_name(f"20200101-000000-{number:06x}"))
            (old / "record.json").write_text(record.replace(run, old.name))
        assert json.loads(self.ask("show", old.name, "--json"))["id"] == old.name


def others(rig: Rig) -> None:
    worlds = [World(rig, scale) for scale in (1, 2000)]
    rounds = rig.rounds or 3
    print(f"\nOther commands (median of {rounds}){'small':>25}{'large':>10}{'ratio':>8}")
    for command in COMMANDS:
        small, large = (_timed(rig, world, command, rounds) for world in worlds)
        print(f"  {command:44}{small:7.2f} s{large:8.2f} s{large / small:8.1f}", flush=True)


def _timed(rig: Rig, world: World, command: str, rounds: int) -> float:
    side = Side(command, ())
    for turn in range(rounds):
        if "{active}" in command:
            world.start()
        env = rig.home(os.urandom(4).hex()) if "{bundle}" in command else world.env
        argv = [RUNNER, *(word.format(**vars(world)) for word in command.split())]
        side.times.append(Side(command, argv, world.folder, env, after=settled).run(turn))
        if command.startswith("exec"):
            world.ask("stop", world.active)
    return side.median


ROWS = (others,)
