"""`make reports`: rebuild every published study's PDF, and the figures and tables that the docs take from them.

A page asks for a figure by linking to `figures/STUDY/FIGURE.png`, and for a table by the marks `<!-- results: STUDY
TABLE -->` and `<!-- end -->`. TABLE is a key of `TABLES` or `SCORECARD_TABLES`, or the name of a file in the report's
`tables/`. The STUDY `claims` takes a paper's name instead, `fit` a key of `FIT_TABLES`, `factorial_study` a column of
its runs, and `speed` either `agent` or `lqg`. A table of a study that today's code would not reproduce says so; the
TABLE `state` is that notice alone.
"""

import re
import shutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd
import typst

from comparisons.api import run
from comparisons.references.revisions import find_superseded_revisions
from comparisons.study import Study, load
from objectives.support.files import replacing
from reports.blocks import Table
from reports.data import ReportData
from reports.document import build_summary
from reports.layouts.final_scores import build_score_tables
from reports.layouts.scorecard import agreement, tables
from reports.layouts.scorecard.cells import build_cells, get_challenges
from reports.scores import build_score_table
from results import fit_faults, fit_real_logs, fit_real_plants, fit_study, offline_study, speed_study, srl_study
from results.claims import CLAIMS, build_claims_table
from results.factorial_study import effects

ROOT = Path(__file__).parents[1]
OUT = ROOT / "runs/reports"


@cache
def load_study(name: str) -> Study:
    """The scorecard's results are those that ship in the package."""
    return run("scorecard", out=OUT / name) if name == "scorecard" else load(ROOT / "results" / name)


TABLES: dict[str, Callable[[ReportData, pd.DataFrame], Sequence[Table]]] = {
    "headline": lambda data, _: build_summary(data),
    "claims": lambda data, _: build_summary(data)[:1],
    "returns": lambda _, scores: build_score_tables(scores),
    "gaps": lambda _, scores: [
        select_columns(build_score_tables(scores)[0], "plant", "learner", "gap (95% interval)", "range")
    ],
    "published": lambda _, scores: [srl_study.build_table(scores)],
    "replay": lambda _, scores: [offline_study.build_replay_table(scores)],
    "offline-tv": lambda _, scores: [
        offline_study.build_tv_table(scores, build_score_table(load_study("scorecard").reported))
    ],
    "loading": lambda *_: [offline_study.build_loading_table(pd.read_csv(offline_study.RESULTS_PATH))],
    "state": lambda *_: [],
}
SCORECARD_TABLES: dict[str, Callable[[pd.DataFrame, Sequence[str]], Sequence[Table]]] = {
    "carrying": lambda cells, names: (
        tables.build_theory_tables(cells) + agreement.build_concordance_tables(cells, names)
    ),
    "separations": tables.build_separation_tables,
    "worst": lambda cells, _: tables.build_worst_case_tables(cells),
}
FIT_TABLES = {"plants": fit_study, "faults": fit_faults, "real-logs": fit_real_logs, "real-plants": fit_real_plants}
_FIGURE = re.compile(r"\((?:docs/)?figures/(\w+)/([\w-]+)\.png\)")
_MARKED = re.compile(r"(<!-- results: (\w+) ([\w-]+) -->\n).*?(<!-- end -->)", re.S)
_PAGE = b"#set page(width: auto, height: auto, margin: 4pt)\n#image(sys.inputs.path)"


def select_columns(table: Table, *names: str) -> Table:
    return Table(names, [[row[table.header.index(name)] for name in names] for row in table.rows])


def describe_outdated(name: str) -> str:
    """Return a paragraph that says what has changed since a study was run, or nothing."""
    changes = {
        part: pair
        for configuration in load_study(name).result_set.configurations.values()
        for part, pair in find_superseded_revisions(configuration).items()
    }
    if not changes:
        return ""
    description = "; ".join(f"{part} had revision {then}, and now has {now}" for part, (then, now) in changes.items())
    return f"**Out of date:** in `results/{name}`, the {description}. Today's code gives other numbers there.\n\n"


def build_markdown(name: str, kind: str) -> str:
    if name == "claims":
        notices = map(describe_outdated, dict.fromkeys(claim.study for claim in CLAIMS[kind]))
        return "".join(notices) + build_claims_table(kind, lambda name: load_study(name).reported).to_markdown()
    if name == "fit":
        return FIT_TABLES[kind].make_table(pd.read_csv(FIT_TABLES[kind].RESULTS_PATH)).to_markdown()
    if name == "factorial_study":
        return effects.build_table(effects.read_runs(), kind).to_markdown()
    if name == "speed":
        return speed_study.build_table(kind).to_markdown()
    if kind not in TABLES | SCORECARD_TABLES:
        return describe_outdated(name) + (OUT / name / "tables" / f"{kind}.md").read_text(encoding="utf-8")
    scores = build_score_table(data := load_study(name).reported)
    if kind in TABLES:
        selected = TABLES[kind](data, scores)
    else:
        selected = SCORECARD_TABLES[kind](cells := build_cells(data, scores), get_challenges(data, cells))
    return describe_outdated(name) + "\n".join(map(Table.to_markdown, selected))


def fill_mark(mark: re.Match[str]) -> str:
    opening, name, kind, closing = mark.groups()
    return opening + build_markdown(name, kind) + closing


def export_figure(name: str, figure: str) -> None:
    compiler = typst.Compiler(_PAGE, root=OUT, sys_inputs={"path": f"/{name}/figures/{figure}.pdf"})
    image = compiler.compile(format="png", ppi=170)
    assert isinstance(image, bytes)
    with replacing(ROOT / "docs/figures" / name / f"{figure}.png") as temporary:
        temporary.write_bytes(image)


def main() -> None:
    for name in ["scorecard", *sorted(path.parent.name for path in ROOT.glob("results/*/settings.json"))]:
        shutil.rmtree(OUT / name, ignore_errors=True)
        print(f"Report: {load_study(name).report(OUT / name)}", describe_outdated(name).strip())
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        for name, figure in set(_FIGURE.findall(text)):
            export_figure(name, figure)
        page.write_text(_MARKED.sub(fill_mark, text), encoding="utf-8")


if __name__ == "__main__":
    main()
