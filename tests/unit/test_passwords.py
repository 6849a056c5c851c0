"""Password hashes: today's, and those that the first release stored."""

import pytest

from tideloop.engine.service.passwords import RANDOM, Cost, hash_password, is_password

RELEASED = {
    "größe hunter22": "scrypt:3:db7089e8576cb5e559f98b4e484079ba:"
    "cee26ee62e7a217fd9cc545a9429620845a8965b4b284a1f0ba0e924b4c724f5",
    "0123abcd": "scrypt:1:b695aeb894ff5a79f14c43e77b56dc52:"
    "584a59d794269603e251d1a4c7e7160b020048cacbec0fe91d1bee50cf9841f1",
}


@pytest.mark.parametrize(("password", "stored"), RELEASED.items())
def test_a_hash_of_the_first_release_still_verifies(password, stored):
    assert is_password(password, stored)
    assert not is_password(password + "x", stored)


@pytest.mark.parametrize("cost", [RANDOM, Cost(n=16, r=2, p=5), Cost(n=2**16, r=8, p=1)])
def test_a_hash_records_its_cost_and_is_verified_by_it(cost):
    stored = hash_password("hunter22", cost)
    assert stored.startswith(f"scrypt:{cost.n}:{cost.r}:{cost.p}:")
    assert is_password("hunter22", stored)
    assert not is_password("hunter23", stored)


def test_no_password_fits_a_user_who_does_not_exist():
    assert not is_password("", None)
