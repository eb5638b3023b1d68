import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from objectives.parameters import split_name
from objectives.settings import LossSettings
from objectives.support.errors import InputError
from objectives.table import NAMED, find_objective

MINE = """from objectives.table import COST, Loss, Objective
def mine(weight=0.1, kind="a"):
    return Objective((*COST, Loss("mine", lambda unroll: unroll.latents.mean(-1), weight)))
"""
LITERALS = st.one_of(st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.text(), st.booleans())


@given(st.sampled_from(["jepa-only", "my.module:mine", "a (1)/file.py:mine"]), LITERALS, LITERALS)
def test_a_name_gives_back_its_values(name, first, second):
    assert split_name(f"{name}(a={first!r}, b={second!r})") == (name, {"a": first, "b": second})


@pytest.mark.parametrize("file", ["own.py", "torch.py", "objectives.py"])
def test_a_file_of_any_name_has_its_parameters_set(tmp_path, file):
    (tmp_path / file).write_text(MINE)
    found = find_objective(f"{tmp_path / file}:mine(weight=3)")
    assert (found.parameters, found.losses[-1].weight) == ({"weight": 3.0, "kind": "a"}, 3.0)
    assert getattr(sys.modules.get(file.removesuffix(".py")), "__file__", None) != str(tmp_path / file)


def test_a_built_in_objective_keeps_the_defaults_that_are_not_named():
    found = find_objective("contrastive(temperature=0.5)")
    assert found.parameters == {**NAMED["contrastive"].parameters, "temperature": 0.5}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("contrastive(temprature=1)", "Did you mean 'temperature'"),
        ("contrastive(temperature=0)", "above 0"),
        ("contrastive(temperature='low')", "must be a number"),
        ("contrastive(0.5)", "by name"),
        ("contrastive(weight=print(1))", "literal"),
        ("contrastive(weight=1", "Cannot read"),
        ("cost(weight=1)", "has no parameters"),
    ],
)
def test_a_mistake_in_the_brackets_is_named(name, message, capsys):
    with pytest.raises(InputError, match=message):
        find_objective(name)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "scaled"),
    [
        ("cost", []),
        ("consistency", ["consistency"]),
        ("recon", ["reconstruction"]),
        ("jepa", ["prediction", "spread"]),
        ("recon-only", []),
        ("consistency-only", []),
        ("untrained", []),
    ],
)
def test_the_weight_factor_multiplies_an_objectives_own_losses(name, scaled):
    objective = NAMED[name]
    plain, tripled = (objective.get_weights(LossSettings(weight_factor=factor)) for factor in (1, 3))
    assert tripled == [
        weight * (3 if loss.name in scaled else 1) for loss, weight in zip(objective.losses, plain, strict=True)
    ]
    assert ("weight_factor" in objective.unused_settings()) == (not scaled)
