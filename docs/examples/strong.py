from dataclasses import replace

from objectives.table import CONSISTENCY, COST, INVERSE, Objective

strong = Objective(
    (*COST, CONSISTENCY, replace(INVERSE, weight=1.0)),
    description="The built-in inverse, with four times the weight on inferring the action",
    keeps=("relevant", "predictable", "controllable"),
)
