"""How runs are divided into stacks, and that a run's rows do not depend on its stack."""

import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from toy_tasks import TINY

from comparisons import InputError, load, run
from comparisons.execution import deep_job, linear_job, stacks
from comparisons.execution.inspection import Requirements
from comparisons.execution.machine import get_available_memory
from comparisons.options import ExecutionOptions
from objectives.table import COST, Loss, Objective

WALK = TINY | {"task": "gym:toy_tasks:FixedWalk-v0", "objective": "recon", "steps": 100, "eval_every": 50}
FIT = {"method": "gradient", "n": 100, "sizes": 2, "horizon": 3, "updates": 5}
GLOBAL_PARAMETER = """
from objectives.table import COST, Loss, Objective
def error(unroll):
    return FACTOR * unroll.latents.square().mean(-1)
def mine(factor=1.0):
    global FACTOR
    FACTOR = factor
    return Objective((*COST, Loss("small", error)))
"""


def make_runs(count, group=0, memory=1e8, **settings):
    configuration = SimpleNamespace(settings=settings, is_deep=True)
    specs = (SimpleNamespace(configuration=configuration, seed=seed) for seed in range(count))
    return [stacks.PendingRun(spec, Requirements(memory, 0, 1.0, group), Path("none")) for spec in specs]


def schedule(monkeypatch, runs, cores=2, memory=64e9, gpus=None, **options):
    monkeypatch.setattr(stacks, "count_usable_cores", lambda: cores)
    monkeypatch.setattr(stacks, "get_available_memory", lambda: memory)
    scheduled, devices = stacks.assign_workers(runs, ExecutionOptions(**options), gpus or {}, options.get("workers"))
    stacks.check_memory(scheduled, len(devices))
    return [len(stack) for stack in scheduled], devices


@pytest.mark.parametrize(
    ("runs", "keywords", "sizes", "worker_count"),
    [
        (make_runs(10), {}, [5, 5], 2),
        (make_runs(50), {}, [10] * 5, 2),
        (make_runs(9), {"cores": 16}, [1] * 9, 9),
        ([*make_runs(3), *make_runs(3, 1), *make_runs(3, 2)], {}, [3, 3, 3], 3),
        (make_runs(12, obs="pixels"), {}, [3] * 4, 2),
        (make_runs(12, profile="paper"), {}, [3] * 4, 2),
        (make_runs(4, group=None), {}, [1] * 4, 2),
        (make_runs(4), {"no_accelerator": True}, [1] * 4, 2),
        (make_runs(7), {"stack_size": 7}, [7], 1),
        (make_runs(7), {"stack_size": 3, "workers": 1}, [3, 2, 2], 1),
        (make_runs(20, memory=1e9), {"memory": 6e9}, [2] * 10, 2),
        (make_runs(4, memory=3e9), {"memory": 6e9}, [1] * 4, 1),
    ],
)
def test_runs_are_spread_over_the_cores_within_the_memory(monkeypatch, runs, keywords, sizes, worker_count):
    assert schedule(monkeypatch, runs, **keywords) == (sizes, ["cpu"] * worker_count)


def test_each_gpu_with_room_gets_one_worker_and_stacks_that_fill_it(monkeypatch):
    gpus = {"cuda:0": 80e9, "cuda:1": 1e9, "cuda:2": 80e9}
    assert schedule(monkeypatch, make_runs(100), 16, gpus=gpus) == ([50, 50], ["cuda:0", "cuda:2"])
    assert schedule(monkeypatch, make_runs(256), 16, gpus={"cuda:0": 80e9}) == ([128, 128], ["cuda:0"])
    assert schedule(monkeypatch, make_runs(16, memory=1e9), 16, gpus={"cuda:0": 11e9})[0] == [8, 8]
    with pytest.raises(InputError, match="No GPU has enough free memory"):
        schedule(monkeypatch, make_runs(1), gpus={"cuda:1": 1e9})


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/slurm/job_7/step_0\n", {"slurm/job_7/memory.max": "5000", "slurm/job_7/step_0/memory.max": "max"}),
        ("3:cpu:/\n2:memory:/slurm/job_7/step_0\n", {"memory/slurm/job_7/memory.limit_in_bytes": "5000"}),
        ("0::/\n", {"memory.max": "5000"}),
    ],
    ids=["Slurm with cgroup v2", "Slurm with cgroup v1", "a container"],
)
def test_the_memory_limit_of_an_enclosing_control_group_counts(write_file, tmp_path, membership, limits):
    write_file("proc/self/cgroup", membership)
    for name, limit in limits.items():
        write_file(f"sys/fs/cgroup/{name}", limit + "\n")
    assert get_available_memory(tmp_path) == 5000


def get_rows(study, query="seed >= 0"):
    tables = (study.results.query("metric != 'seconds'"), study.training)
    return [table.query(query).sort_values(["config", "seed"], kind="stable").to_dict("list") for table in tables]


@pytest.fixture
def stack_sizes(here, monkeypatch):
    """Lists the size of each stack that is trained."""
    sizes = []
    for job in (deep_job, linear_job):

        def train(runs, settings, train=job.train):
            sizes.append(len(runs))
            return train(runs, settings)

        monkeypatch.setattr(job, "train", train)
    return sizes


def test_a_deep_run_has_the_same_rows_alone_stacked_and_resumed_in_another_stack(stack_sizes, monkeypatch):
    keywords = WALK | {"sweep": {"recon_weight": [0.1, 1]}, "seeds": 2}
    alone, stacked = (run("dmc", stack_size=size, out=f"size-{size}", **keywords) for size in (1, 4))
    assert stack_sizes == [1, 1, 1, 1, 4]

    def stop_at_60_steps(trainer, advance=deep_job.Trainer.advance):
        if trainer.counts.steps >= 60:
            signal.raise_signal(signal.SIGINT)
        return advance(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(deep_job.Trainer, "advance", stop_at_60_steps)
        assert len(run("dmc", stack_size=2, out="resumed", **keywords).problems) == 4
    resumed = run("dmc", stack_size=6, out="resumed", **keywords | {"seeds": 3})
    assert stack_sizes[5:] == [2, 2, 4, 2]  # the new seed starts from no checkpoint
    assert get_rows(alone) == get_rows(stacked) == get_rows(resumed, "0 <= seed < 2")
    assert alone.scores.estimate.nunique() == 2


def calm(weight=0.5, power=2):
    return Objective((*COST, Loss("calm", lambda unroll: unroll.latents.abs().pow(power).mean(-1), weight)))


def test_linear_runs_share_a_stack_across_seeds_and_weights_only(stack_sizes):
    keywords = FIT | {"objective": calm, "sweep": {"objective.weight": [0.1, 1], "objective.power": [2, 3]}, "seeds": 2}
    stacked = run("lqg_rates", stack_size=8, out="stacked", **keywords)
    assert stack_sizes == [4, 4]
    assert get_rows(stacked) == get_rows(run("lqg_rates", stack_size=1, out="alone", **keywords))


def test_parameters_that_pass_through_a_global_variable_are_not_mixed_in_a_stack(here):
    here("loss.py", GLOBAL_PARAMETER)
    keywords = FIT | {"objective": "loss:mine", "sweep": {"objective.factor": [1, 30]}, "seeds": 1}
    stacked, alone = (run("lqg_rates", stack_size=size, out=f"size-{size}", **keywords) for size in (2, 1))
    assert (stacked.problems, get_rows(stacked)) == ([], get_rows(alone))


@pytest.mark.filterwarnings("ignore")
def test_a_run_that_diverges_leaves_the_rows_of_its_stack_unchanged(stack_sizes, monkeypatch):
    def corrupt_second_run(trainer, advance=deep_job.Trainer.advance):
        if trainer.update_count == 25:
            next(trainer.runs[1].learner.model.parameters()).data.fill_(float("nan"))
        return advance(trainer)

    keywords = WALK | {"seeds": 3, "stack_size": 3, "steps": 60}
    healthy = run("dmc", out="healthy", **keywords)
    monkeypatch.setattr(deep_job.Trainer, "advance", corrupt_second_run)
    mixed = run("dmc", out="mixed", **keywords)
    assert (stack_sizes, load("mixed").reported.runs.diverged.tolist()) == ([3, 3], [False, True, False])
    assert get_rows(mixed, "seed in (0, 2)") == get_rows(healthy, "seed in (0, 2)")


@pytest.mark.filterwarnings("ignore")
def test_runs_whose_loss_cannot_be_stacked_are_trained_alone_and_the_reason_is_logged_once(stack_sizes, caplog):
    caplog.set_level("INFO")
    loss = Loss("scaled", lambda unroll: unroll.latents.square().mean(-1) / (1 + unroll.latents.abs().max().item()))
    keywords = WALK | {"objective": {"mine": replace(calm(), encoder=(*COST, loss))}, "seeds": 2, "steps": 60}
    stacked = run("dmc", stack_size=2, out="stacked", **keywords)
    assert (stack_sizes, stacked.problems, caplog.text.count("trained one by one")) == ([2, 1, 1], [], 1)
    assert get_rows(stacked) == get_rows(run("dmc", stack_size=1, out="alone", **keywords))


def test_episodes_of_varying_length_are_planned_as_stacks_of_one(stack_sizes):
    run("dmc", stack_size=2, seeds=2, **WALK | {"task": "gym:toy_tasks:Ledge-v0", "steps": 60})
    assert stack_sizes == [1, 1]
