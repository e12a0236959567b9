"""Writing a batch script, and asking Slurm's own commands to run it and how it is doing."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from transferkit.errors import TransferkitError
from transferkit.recipe import Recipe

WARNING_SECONDS, FEWEST_MINUTES_FOR_WARNING = 60, 5
MOST_RESTARTS = 100
WARNED = 138
"""The status of a process that SIGUSR1 has stopped."""


def processes(placement: Recipe) -> int:
    """On each node: one per GPU, unless devices says otherwise."""
    return max(int((placement.gpus or "1").rpartition(":")[2]), 1) if placement.devices == "auto" else placement.devices


def script(name: str, commands: Sequence[Sequence[str]], placement: Recipe, logs: Path, extra: Sequence[str]) -> str:
    """`commands` are the arguments of transferkit for each job. Several make an array."""
    if any(set(each) & set('\n\r"\\') for each in (str(logs), *extra)):
        raise TransferkitError(
            f"Slurm cannot take a line break, a quotation mark or a backslash: {[str(logs), *extra]}."
        )
    is_array = len(commands) > 1
    options = {
        "job-name": name,
        "array": is_array and f"0-{len(commands) - 1}",
        "nodes": placement.nodes,
        "ntasks-per-node": processes(placement),
        "gres": placement.gpus not in (None, "0") and f"gpu:{placement.gpus}",
        "cpus-per-task": placement.cpus,
        "mem": placement.memory and placement.memory.upper().removesuffix("B"),
        **placement.model_dump(include={"time", "partition", "account"}),
        "output": f'"{str(logs).replace("%", "%%")}/{"%A_%a" if is_array else "%j"}.log"',
        "open-mode": "append",
        # In a shorter job the warning could come before any work was done.
        "signal": _minutes(placement.time) >= FEWEST_MINUTES_FOR_WARNING and f"USR1@{WARNING_SECONDS}",
    }
    directives = [*(f"--{option}={value}" for option, value in options.items() if value), "--requeue", *extra]
    cases = [f"  {number}) set -- {shlex.join(words)} ;;" for number, words in enumerate(commands)]
    job = "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}" if is_array else "$SLURM_JOB_ID"
    lines = [
        "#!/bin/sh",
        *(f"#SBATCH {each}" for each in directives),
        "",
        f"cd {shlex.quote(os.getcwd())} || exit",
        "export HF_HUB_OFFLINE=1",
        *([f"export OMP_NUM_THREADS={placement.cpus} SRUN_CPUS_PER_TASK={placement.cpus}"] if placement.cpus else []),
        *(['case "$SLURM_ARRAY_TASK_ID" in', *cases, "esac"] if is_array else [f"set -- {shlex.join(commands[0])}"]),
        f'srun --wait={WARNING_SECONDS} {shlex.quote(sys.executable)} -m transferkit "$@"',
        "status=$?",
        "# Warned of its time limit, the job has saved its work, and goes on from there when it runs again.",
        f'if [ "$status" = {WARNED} ] && [ "${{SLURM_RESTART_COUNT:-0}}" -lt {MOST_RESTARTS} ]; then',
        f'  scontrol requeue "{job}"',
        "fi",
        'exit "$status"',
    ]
    return "\n".join(lines) + "\n"


def submit(text: str, count: int) -> list[str]:
    """Each job's id."""
    first = _ask("sbatch", "--parsable", text=text).split()[-1].partition(";")[0]
    return [f"{first}_{number}" for number in range(count)] if count > 1 else [first]


def queue() -> dict[str, str]:
    """The state of each of this user's jobs that has not ended."""
    lines = _ask("squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T").splitlines()
    return {job: state.lower() for job, state in map(str.split, lines)}


def _ask(*command: str, text: str | None = None) -> str:
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise TransferkitError(
            f"There is no {command[0]} here. Use a Slurm login node; --dry-run needs none."
        ) from None
    if done.returncode:
        raise TransferkitError(f"Slurm refuses: {done.stderr.strip()}")
    return done.stdout


def _minutes(time: str | None) -> float:
    """At least. Slurm reads 5 and 5:00 as minutes, and 5:00:00 as hours."""
    if time is None or "-" in time:
        return float("inf")
    first, *others = map(int, time.split(":"))
    return 60 * first + others[0] if len(others) == 2 else first
