"""What simkit needs of its libraries, where an older release falls short. `.ci/run` tries the lowest that it allows."""

import pytest
from support import command

from simkit.logs.calendar import _public_holidays


@pytest.mark.parametrize(("arguments", "missing"), [(["run"], "argument"), (["compare", "log.csv"], "option")])
def test_a_required_argument_is_enforced(arguments, missing):
    done = command(*arguments)
    assert done.returncode == 2
    assert f"Missing {missing}" in done.stderr


def test_an_ordinary_sunday_is_no_holiday_in_sweden():
    assert len(_public_holidays("SE", range(2024, 2025))) == 13
