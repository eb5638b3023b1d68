"""The benchmark's cases, each of which measures itself and returns rows of `results.csv`."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from threading import Barrier
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from deep.costs import Decision, measure_seconds
from deep.envs import make_env
from deep.settings import AgentSettings, settings_for
from deep.tdmpc.operations import COUNTED, count_operations
from lqg.learners.methods import learn
from lqg.learners.settings import LearnerSettings
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.table import find_objective

_PRODUCT_SIDE = 1536
_THROUGHPUT_SECONDS = 4


@contextmanager
def use_one_thread() -> Iterator[None]:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as in training
    with threadpool_limits(1):
        yield


@cache
def _select_fastest_product() -> Callable[[], object]:
    """A large fp32 matrix product by torch's BLAS, NumPy's or oneDNN, whichever is the fastest here."""
    square = torch.randn(_PRODUCT_SIDE, _PRODUCT_SIDE)
    products = [partial(torch.mm, square, square), partial(np.matmul, square.numpy(), square.numpy().copy())]
    if torch.backends.mkldnn.is_available():
        products.append(partial(torch.ops.mkldnn._linear_pointwise, square, square, None, "none", [], ""))
    return min(products, key=measure_seconds)


def _build_rows(labels: dict[str, Any], metrics: dict[str, float], **varied: Any) -> list[dict[str, Any]]:
    settings = dict.fromkeys(("profile", "stack_size", "horizon", "sensors"), "unused") | varied
    return [labels | {"metric": metric, "value": value} | settings for metric, value in metrics.items()]


@dataclass(frozen=True)
class AgentCase:
    profile: str
    objective: str = "consistency"
    overrides: dict[str, Any] = field(default_factory=dict)
    stack_size: int = 1
    device: str = "cpu"
    worker_count: int = 1
    """Above 1, the throughput of so many processes is measured too."""
    accelerate: bool = True

    @property
    def config(self) -> str:
        objective = self.objective.removeprefix("comparisons.benchmark.")
        varied = self.overrides | ({"stack_size": self.stack_size} if self.stack_size > 1 else {})
        return "-".join([self.profile, objective, *(f"{name}={value}" for name, value in varied.items())])

    def measure_rows(self, seed: int) -> list[dict[str, Any]]:
        """Times are for each run. The actions take turns, so that a machine whose speed drifts treats them alike."""
        with closing(self._prepare_decision()) as decision:
            spec, settings = decision.trainer.spec, decision.trainer.settings
            round_count = 1 if spec.is_pixels and self.profile == "paper" else 3  # its updates take seconds
            times = [
                [decision.measure_seconds(action, 0.2) for action in (decision.plan, decision.update)]
                + [measure_seconds(_select_fastest_product(), 0.1)]
                for _ in range(round_count)
            ]
        plan_seconds, update_seconds, product_seconds = np.median(times, axis=0).tolist()
        metrics = {"plan_seconds": plan_seconds, "update_seconds": update_seconds}
        if self.device == "cpu":  # on a GPU, environments step in other processes
            peak_flops = 2 * _PRODUCT_SIDE**3 / product_seconds
            metrics["decision_seconds"] = plan_seconds + update_seconds + decision.env_seconds
            metrics["product_gflops"] = peak_flops / 1e9
            if self.objective in COUNTED and not (spec.is_pixels or settings.encoder or settings.dynamics):
                counts = count_operations(settings, spec.shape[0], spec.action_size, self.objective)
                metrics |= {"plan_gflop": counts.plan / 1e9, "update_gflop": counts.update / 1e9}
                metrics["efficiency"] = (counts.plan + counts.update) / (plan_seconds + update_seconds) / peak_flops
        if self.worker_count > 1:
            metrics["throughput_ratio"] = self._measure_throughput(self.worker_count) / self._measure_throughput(1)
        labels = {"setting": "dmc", "task": "cheetah-run", "objective": self.objective, "method": "tdmpc"}
        run = {"config": self.config, "seed": seed, "status": "finished", "samples": settings.action_repeat}
        return _build_rows(
            labels | run | {"unit": "env_steps"}, metrics, profile=self.profile, stack_size=self.stack_size
        )

    def _prepare_decision(self) -> Decision:
        settings = settings_for("cheetah-run", self.profile, **self.overrides)
        objective = find_objective(self.objective)
        return Decision("cheetah-run", objective, settings, self.stack_size, self.device, self.accelerate)

    def _measure_throughput(self, worker_count: int) -> float:
        """Return the decisions per second of so many processes together."""
        context = multiprocessing.get_context("spawn")
        with context.Manager() as manager, ProcessPoolExecutor(worker_count, context) as pool:
            return sum(pool.map(self._count_decisions_per_second, [manager.Barrier(worker_count)] * worker_count))

    def _count_decisions_per_second(self, barrier: Barrier) -> float:
        def make_decision() -> None:
            decision.plan()
            decision.update()

        with use_one_thread(), closing(self._prepare_decision()) as decision:
            decision.measure_seconds(make_decision)
            barrier.wait()
            started, decision_count = time.perf_counter(), 0
            while time.perf_counter() - started < _THROUGHPUT_SECONDS:
                make_decision()
                decision_count += 1
            return decision_count / (time.perf_counter() - started)


def check_renderer() -> None:
    """Call it before anything else loads dm_control, which then chooses its renderer for good."""
    with closing(make_env("cheetah-run", AgentSettings(obs="pixels"), training=False)) as env:
        env.reset(seed=0)


@dataclass(frozen=True)
class LqgCase:
    method: str
    plant: str
    n: int
    horizon: int = 10
    sensors: int | None = None

    @property
    def config(self) -> str:
        name = f"{self.method}-{self.plant}-n{self.n}-T{self.horizon}"
        return f"{name}-y{self.sensors}" if self.sensors else name

    def measure_rows(self, seed: int) -> list[dict[str, Any]]:
        plant = built_in(self.plant, horizon=self.horizon, **({"sensors": self.sensors} if self.sensors else {}))
        rng = np.random.default_rng(seed)
        data = simulate(plant, self.n, rng)
        started = time.perf_counter()
        learn(self.method, "cost", [data], LearnerSettings(latent=plant.states), rng)
        metrics = {"seconds": time.perf_counter() - started}
        labels = {"setting": "lqg", "task": self.plant, "objective": "cost", "method": self.method}
        run = {"config": self.config, "seed": seed, "status": "finished", "samples": self.n}
        return _build_rows(
            labels | run | {"unit": "trajectories"}, metrics, horizon=self.horizon, sensors=plant.sensors
        )


def list_lqg_cases(scale: float) -> list[LqgCase]:
    n = round(10_000 * scale)
    return [
        *(LqgCase("regression", "drift", n * factor) for factor in (1, 10, 100)),
        LqgCase("regression", "drift", n, horizon=100),
        *(LqgCase("regression", "random", n, sensors=sensors) for sensors in (3, 32)),
        *(LqgCase("corel", "drift", n * factor) for factor in (1, 10)),
        LqgCase("gradient", "drift", n),
    ]
