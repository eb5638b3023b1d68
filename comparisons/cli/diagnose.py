"""`latentbench diagnose FILE.npz`: the latent-state diagnostics, for arrays from any program."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro

from comparisons.cli.flags import run_command
from comparisons.latent_file import read_latent_file
from comparisons.store.ownership import publish, refuse_foreign
from objectives.support.files import PARTIAL
from objectives.trajectory_diagnostics import diagnose_trajectories

_OUTPUT_KIND = "diagnosis"


@dataclass(frozen=True)
class Options:
    """Probe latent states from any program, check them for collapse and geometry, and write a PDF."""

    file: tyro.conf.Positional[Path]
    """An .npz file with latents, states and actions, each of the shape (steps, size) or (episodes, steps, size).
    Optional: episodes (each row's episode number) or terminals and timeouts, and state_names (one for each column)."""
    out: Path = Path("runs/diagnose")
    """The output directory."""
    json: bool = False
    """Print one JSON object."""


def diagnose_file(options: Options, command: str = "") -> int:
    trajectories = read_latent_file(options.file)
    refuse_foreign([options.out / "report.pdf"], _OUTPUT_KIND)

    from reports.layouts import diagnosis  # matplotlib and seaborn are slow to import

    findings, description = diagnose_trajectories(trajectories), diagnosis.describe_data(trajectories)
    options.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=options.out) as temporary:
        diagnosis.write_report(findings, options.file.name, description, Path(temporary))
        publish(Path(temporary), options.out, _OUTPUT_KIND)
    report = options.out / "report.pdf"
    if options.json:
        verdicts = {verdict.diagnostic: verdict.verdict for verdict in findings.verdicts}
        print(json.dumps({"metrics": findings.metrics, "verdicts": verdicts, "report": str(report)}))
    else:
        tables = [table.to_text() for table in diagnosis.build_summary(findings)]
        print(description, *tables, f"Report: {report}", sep="\n\n")
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, diagnose_file, "latentbench diagnose", arguments)
