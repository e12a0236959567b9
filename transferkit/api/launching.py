"""Starting several processes for one fit, or joining those that torchrun or srun started. Lightning does both."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transferkit import progress
from transferkit.errors import TransferkitError
from transferkit.recipe import Recipe

SECONDS_FOR_FIRST = 4
_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def started_together() -> int:
    """How many processes a launcher started. A batch script's own process is not among srun's."""
    return next((int(os.environ[name]) for name in _SIZES if name in os.environ), 1)


def is_first() -> bool:
    ranks = ("RANK", "LOCAL_RANK") if "WORLD_SIZE" in os.environ else ("SLURM_PROCID",)
    return started_together() == 1 or next((os.environ[name] for name in ranks if name in os.environ), "0") == "0"


def wanted(recipe: Recipe) -> int:
    """Where a launcher has started several, devices=1 lets each do a fit of its own."""
    if recipe.devices == 1 or started_together() == 1:
        return 1 if recipe.devices == "auto" else recipe.devices
    return started_together()


@contextmanager
def joined(recipe: Recipe) -> Iterator[str]:
    """Yield this process's device. Only the first process speaks."""
    if (size := wanted(recipe)) == 1:
        yield recipe.device
        return
    import torch

    from transferkit.models.devices import Compute
    from transferkit.training import team

    kind = Compute.choose(recipe.device.partition(":")[0]).device.type
    if not team.exists():
        _launch(kind, size)
    with team.together(), progress.showing(progress.is_shown() and not team.rank()), warnings.catch_warnings():
        if team.rank():
            warnings.simplefilter("ignore")
        yield f"cuda:{torch.cuda.current_device()}" if kind == "cuda" else "cpu"


def _launch(kind: str, size: int) -> None:
    import torch
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

    from transferkit.studies.inner_trainer import quietly

    under_slurm = started_together() > 1 and "WORLD_SIZE" not in os.environ
    nodes = (
        int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
        if under_slurm
        else size // int(os.environ.get("LOCAL_WORLD_SIZE", size))
    )
    if size % nodes:
        raise TransferkitError(f"{size} tasks cannot be shared evenly among {nodes} nodes. Use --ntasks-per-node.")
    if kind == "mps" or (kind == "cuda" and torch.cuda.device_count() < size // nodes):
        seen = torch.cuda.device_count() or 1
        raise TransferkitError(
            f'{size // nodes} processes need a GPU each, and this one sees {seen}. Lower devices, or use device="cpu".'
        )
    if under_slurm:
        # Lightning insists on the first of these, and reads the job's size where the step's is meant.
        os.environ |= {
            "SLURM_NTASKS_PER_NODE": str(size // nodes),
            "SLURM_NTASKS": str(size),
            "SLURM_NNODES": str(nodes),
        }
    environment = (
        SLURMEnvironment(auto_requeue=False)
        if under_slurm
        else TorchElasticEnvironment()
        if "RANK" in os.environ
        else LightningEnvironment()
    )
    with quietly():
        Fabric(accelerator=kind, strategy="ddp", devices=size // nodes, num_nodes=nodes, plugins=[environment]).launch()


@contextmanager
def reporting(result: Path | None) -> Iterator[None]:
    """For the command line. A user's mistake is usually met by every process, and is worth saying once."""
    parent = os.getppid()
    try:
        yield
    except TransferkitError as error:
        if not is_first():
            time.sleep(SECONDS_FOR_FIRST)
        if is_first() and result:
            result.write_text(str(error), encoding="utf-8")
        elif os.getppid() == parent:
            raise
        sys.exit(2)


def in_other_processes(recipe: Recipe, overwrite: bool) -> Path:
    """Lightning would run the user's whole script again in each process, and cannot do so in a notebook."""
    with tempfile.TemporaryDirectory() as scratch:
        file, result = Path(scratch, "recipe.yaml"), Path(scratch, "result")
        file.write_text(recipe.relocated(Path.absolute).to_yaml(), encoding="utf-8")
        options = ["--overwrite"] * overwrite + ["--quiet"] * (not progress.is_shown())
        command = [sys.executable, "-m", "transferkit", "fit", str(file), "--result", str(result), *options]
        status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
        said = result.read_text(encoding="utf-8") if result.is_file() else ""
    if status:
        raise TransferkitError(
            said or f"The {recipe.devices} processes ended with status {status}. The same call goes on from there."
        )
    return Path(said)
