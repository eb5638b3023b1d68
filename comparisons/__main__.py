"""`latentbench TOOL`, the same as `python -m comparisons TOOL`. Only the chosen tool is loaded."""

import sys
from importlib import import_module

from objectives.support.errors import unknown

TOOLS = {
    "report": "Rebuild a report from stored results",
    "solve": "Kalman filter and Riccati gains of a known plant",
    "simulate": "Trajectories of a plant under random input",
    "fit": "A controller from logged trajectories alone",
    "evaluate": "Exact cost of a controller, beside the optimum and zero control",
    "play": "Watch a trained agent",
    "diagnose": "Probe and check latent states from any program",
    "collect": "A Minari dataset of random actions, or of a run's replay",
    "objectives": "List the built-in objectives, with their parameters",
    "check": "Try an objective of your own in both settings",
    "lqg_rates": "Comparison: the cost gap against the number of trajectories",
    "dmc": "Comparison: the deep agent's return against environment steps",
    "bridge": "Comparison: the deep agent on an LQG plant, against the optimum",
    "noisy_tv": "Comparison: what each objective keeps as distractors get louder",
    "scorecard": "Comparison: where an objective fails, on ten challenges",
    "speed": "The benchmark",
}


def main(arguments: list[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(
            "usage: latentbench TOOL [--help]\n",
            *(f"  {tool:<10} {use}" for tool, use in TOOLS.items()),
            sep="\n",
        )
        return 0
    if name not in TOOLS:
        print(f"error: {unknown('tool', name, TOOLS)}", file=sys.stderr)
        return 2
    if TOOLS[name].startswith("Comparison"):
        return import_module("comparisons.cli.comparison").run_comparison_command(name, rest)
    return import_module("comparisons.speed" if name == "speed" else f"comparisons.cli.{name}").main(rest)


if __name__ == "__main__":
    sys.exit(main())
