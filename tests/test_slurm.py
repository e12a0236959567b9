"""Jobs on a real Slurm, which these tests start on the loopback address."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import command, noisy, weights_of, write_arrays, write_backbone

import transferkit as tk
from transferkit.cli import commands


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, [each.read_text() for each in Path().rglob("*.log")]
        time.sleep(0.1)
    return found


def slurm_says(*words):
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


@pytest.fixture(scope="module")
def _slurm(tmp_path_factory):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch"))) or os.geteuid():
        pytest.skip("needs Slurm's daemons, and root to start them")
    home, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    for name in ("state", "spool"):
        (home / name).mkdir()
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "SlurmUser": "root",
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": home / "state",
        "SlurmdSpoolDir": home / "spool",
        "SlurmctldPidFile": home / "controller.pid",
        "SlurmdPidFile": home / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000",
        "PartitionName": "main Nodes=ALL Default=YES State=UP",
    }
    (home / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        daemons = [subprocess.Popen([name, "-D"], stderr=subprocess.DEVNULL) for name in ("slurmctld", "slurmd")]
        try:
            until(lambda: "idle\n" in slurm_says("sinfo", "--noheader", "--format=%T"), 30)
            yield
        finally:
            slurm_says("scancel", "--me")
            for daemon in daemons[::-1]:
                daemon.terminate()
                daemon.wait()


@pytest.fixture
def recipe():
    write_arrays("my scans", *noisy((30, 30), 0))
    write_backbone("backbone")
    lines = "data: my scans", "backbone: backbone", "size: 32", "depth: 2", "pooling: mean", "views: 0", "device: cpu"
    Path("job.yaml").write_text("\n".join([*lines, "precision: float32", "partition: main", "time: 10"]))
    return "job.yaml"


def ended(folder="runs"):
    until(lambda: not slurm_says("squeue", "--noheader"))
    return {job.name: job.state for job in tk.jobs(folder)}


@pytest.mark.usefixtures("_slurm")
def test_an_array_and_a_two_task_job_give_local_results_and_only_the_unfinished_run_again(recipe):
    assert len(tk.submit(recipe, grid={"regularization": [0.1, 100], "tune_last": [1]}, out="runs/sweep").scripts) == 1
    tk.submit(recipe, devices=2, tune_last=2, epochs=2, out="runs/pair")
    tk.submit(recipe, depth=99, out="runs/faulty")
    assert not tk.submit(recipe, devices=2, tune_last=2, epochs=2, out="runs/pair").scripts
    names = [f"regularization={each}+tune_last=1" for each in (0.1, 100)]
    assert ended() == dict.fromkeys([*names, "pair"], "finished") | {"faulty": "failed"}
    assert "depth=99" in command("jobs").stdout
    assert weights_of(f"runs/sweep/{names[0]}") == weights_of(
        tk.fit(recipe, regularization=0.1, tune_last=1, out="local").path
    )
    pair, alone = tk.load("runs/pair"), tk.fit(recipe, tune_last=2, epochs=2, out="alone")
    assert pair.record["processes"] == 2
    np.testing.assert_allclose(pair.predict("my scans").scores, alone.predict("my scans").scores, atol=1e-3)
    assert len(tk.compare("runs/sweep").runs) == 2
    assert "\r" not in next(iter(tk.jobs("runs/pair"))).log.read_bytes().decode()

    shutil.rmtree(f"runs/sweep/{names[1]}")
    again = tk.submit(recipe, grid={"regularization": [0.1, 100], "tune_last": [1]}, out="runs/sweep", dry_run=True)
    assert [job.state for job in again] == ["finished", "planned"]
    with pytest.raises(tk.TransferkitError, match="other settings"):
        tk.submit(recipe, seed=1, out="runs/pair")


@pytest.mark.usefixtures("_slurm")
def test_a_job_that_is_warned_and_then_pre_empted_ends_as_a_local_run_does(recipe):
    steps = {
        "tune_last": "all",
        "epochs": 80,
        "batch_size": 4,
        "dev": write_arrays("dev", *noisy((10, 10), 1))[0].parents[1],
    }
    (job,) = tk.submit(recipe, out="runs/long", **steps)

    def saved():
        return {(each.name, each.stat().st_mtime_ns) for each in Path("runs").glob(".unfinished*/*.ckpt")}

    def released():
        """Slurm holds a requeued job for two minutes."""
        slurm_says("scontrol", "update", f"jobid={job.id}", "StartTime=now")
        return "RUNNING" in slurm_says("squeue", "--format=%T")

    for interrupt in (["scancel", "--signal=USR1"], ["scontrol", "requeue"]):
        before = saved()
        until(lambda before=before: released() and saved() - before)
        slurm_says(*interrupt, job.id)
        until(lambda: "PENDING" in slurm_says("squeue", "--format=%T"))
        # Slurm refuses a launch in the same second as it revoked the last one.
        time.sleep(2)
    until(released)
    local = tk.fit(recipe, out="local", **steps)
    assert ended() == {"long": "finished"}
    assert job.log.read_text().count("Going on") == 2
    assert weights_of("runs/long") == weights_of(local.path)


@pytest.mark.usefixtures("_slurm")
def test_the_points_of_a_curve_are_jobs(recipe):
    run = tk.fit(recipe, tune_last=1, out="run")
    assert (
        len(json.loads(command("submit", "--curve", "run", "--sizes", 2, "--repeats", 2, "--json").stdout)["jobs"]) == 3
    )
    assert set(ended("run").values()) == {"finished"}
    assert not tk.submit(curve="run", sizes=2, repeats=2).scripts
    local = tk.fit(recipe, tune_last=1).learning_curve(2, 2)
    assert run.studies.learning_curve("label").to_dict() == local.to_dict()


@pytest.mark.parametrize("sizes", [2, [6, 12], [1 / 3, 1]])
def test_the_job_of_a_point_writes_the_file_that_marks_it_finished(recipe, sizes):
    tk.fit(recipe, tune_last=1, out="run")
    (script,) = tk.submit(curve="run", sizes=sizes, repeats=1, dry_run=True).scripts
    for line in (line for line in script.splitlines() if "set -- " in line):
        commands.main([*shlex.split(line.partition("set -- ")[2].removesuffix(";;")), "--json"], standalone_mode=False)
    assert tk.submit(curve="run", sizes=sizes, repeats=1, dry_run=True).finished
    with pytest.raises(tk.TransferkitError, match="single fit"):
        tk.submit(curve="run", sizes=1, dry_run=True)


def test_a_dry_run_prints_a_script_that_keeps_text_as_text(recipe):
    hostile = 'a\'b $(touch owned) "c"'
    options = "--gpus", "h100:2", "--nodes", 3, "--account", "lab", "--grid", "seed=1,2", "--positive-class", hostile
    script = command("submit", recipe, "--dry-run", *options).stdout
    for option in ("gres=gpu:h100:2", "nodes=3", "ntasks-per-node=2", "account=lab", "array=0-1", "signal=USR1@60"):
        assert f"#SBATCH --{option}\n" in script
    assert hostile in shlex.split(next(line for line in script.splitlines() if line.startswith("  1)")))
    assert not Path("runs").exists()
    assert command("submit", recipe, "--dry-run", "--partition", "a\n#SBATCH --nodes=9").returncode == 2


@given(st.lists(st.text("ab, '\"[é-", min_size=1), min_size=1, max_size=3), st.booleans())
def test_a_recipe_survives_the_command_line(names, flag):
    recipe = tk.Recipe(
        data="d", mirror=names, extra=names, class_weights=dict.fromkeys(names, 2), pretrained=flag, snr=(-3, 4.5)
    )
    options = commands.commands["fit"].make_context("fit", recipe.to_arguments()).params
    assert tk.Recipe(
        **{name: value for name, value in options.items() if value is not None and name in tk.Recipe.model_fields}
    ) == recipe.replace(data=None)
