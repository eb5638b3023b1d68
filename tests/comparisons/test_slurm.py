"""Submission, against stand-ins for Slurm's commands, and the time limit, with submitit's local executor."""

import os
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from comparisons import InputError, run
from comparisons.execution import slurm

FIT = {"method": "regression", "n": 200, "sizes": 1, "horizon": 3, "slurm": True}
SBATCH = """#!/bin/sh
count=$(ls submitted | wc -l)
[ "$count" -lt "${ACCEPTED_ARRAYS:-9}" ] || { echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1; }
cp "$1" "submitted/$count.sh"
echo "Submitted batch job 10$count"
"""


class SubmittedError(Exception):
    """Ends a command once its jobs are submitted."""


@pytest.fixture
def submit(here, tmp_path, monkeypatch):
    """Returns the scripts that sbatch receives for a comparison."""
    for name, text in {"sbatch": SBATCH, "srun": "", "scontrol": "#!/bin/sh\necho 'MaxArraySize   = 4'"}.items():
        here(f"bin/{name}", text)
        Path("bin", name).chmod(0o755)
    Path("submitted").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def stop(stacks):
        raise SubmittedError

    def submit(comparison="lqg_rates", **keywords):
        with pytest.raises(SubmittedError):
            run(comparison, **FIT | keywords)
        return [path.read_text() for path in sorted(Path("submitted").iterdir())]

    monkeypatch.setattr(slurm, "ProgressMonitor", stop)
    return submit


def list_flag_values(scripts, flag):
    return [shlex.split(value)[0] for script in scripts for value in re.findall(rf"#SBATCH --{flag}=(.*)", script)]


def test_more_jobs_than_an_array_holds_go_in_several_arrays(submit):
    assert list_flag_values(submit(seeds=10, workers=6), "array") == ["0-3%2", "0-3%2", "0-1%2"]


def test_without_scontrol_an_array_holds_slurms_default(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert slurm._get_max_array_size() == 1001


def test_a_job_is_a_stack(submit):
    scripts = submit(method="gradient", objective=["cost", "recon"], seeds=20)
    assert list_flag_values(scripts, "array") == ["0-3%4"]


def test_a_refusal_says_how_many_jobs_were_accepted(submit, monkeypatch):
    monkeypatch.setenv("ACCEPTED_ARRAYS", "1")
    with pytest.raises(InputError, match=r"accepted 4 of 6 jobs.*QOSMaxSubmitJobPerUserLimit"):
        submit(seeds=6)


def test_a_percent_sign_in_the_output_directory_is_no_pattern(submit):
    (log,) = list_flag_values(submit(seeds=2, out="noise 5%tanks"), "output")
    assert (Path(log).name, "%" in str(Path(log).parent)) == ("%A_%a_0_log.out", False)
    assert Path(log).parent.resolve() == Path("noise 5%tanks/slurm").resolve()
    assert {path.name for path in Path().iterdir()} == {"bin", "submitted", "home", "noise 5%tanks"}


@pytest.mark.integration
def test_a_linear_run_past_the_time_limit_fails_by_naming_it_and_is_not_requeued(write_file, monkeypatch):
    monkeypatch.setattr(slurm, "_get_signal_delay", lambda minutes: 45)  # the signal comes after 15 seconds
    keywords = FIT | {"method": "gradient", "objective": "cost", "updates": 10**6, "seeds": 1, "out": "out"}
    (problem,) = run("lqg_rates", executor="local", minutes=1, **keywords).problems
    assert "failed: It exceeded the time limit of 1 minutes. Raise `minutes`" in problem
    (log,) = Path("out/slurm").glob("*_log.out")
    assert log.read_text().count("Starting with JobEnvironment") == 1


@pytest.mark.parametrize(
    ("is_deep", "seconds", "is_requeued"), [(True, 3590, True), (False, 3590, False), (False, 2000, True)]
)
def test_a_job_is_requeued_unless_it_would_run_out_of_time_again(monkeypatch, is_deep, seconds, is_requeued):
    job = slurm._SlurmJob(
        [SimpleNamespace(spec=SimpleNamespace(configuration=SimpleNamespace(is_deep=is_deep)))], None, 60
    )
    job.start_time = slurm.time.monotonic() - seconds
    assert (job.checkpoint() is not None) == is_requeued
