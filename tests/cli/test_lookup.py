import pytest

from fairhorizon.cli import lookup


def test_a_built_in_plant_takes_its_options_in_brackets():
    assert len(lookup.problem("chain(masses=7)").states) == 33


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chain(mass=7)", "chain has no setting 'mass'. It has: masses"),
        ("chain(masses=2)", "masses must be at least 3"),
        ("quadrotor(mass=2)", "It has: none"),
    ],
)
def test_a_wrong_option_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        lookup.problem(text)


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("rotary-pendulum", []),
        ("backlash-servo", ["NMPC on smoothed model"]),
        ("deadzone-pendulum", ["NMPC on smoothed model", "NMPC compensated"]),
    ],
)
def test_a_plant_with_kinks_gets_their_remedies_by_default(name, added):
    plain, ours = lookup.default_methods(), lookup.default_methods(problem=lookup.problem(name))
    assert [method.label for method in ours[len(plain) :]] == added
