import pytest

import calibration
from tests.classes.products import SMALL, products


@pytest.fixture(scope="session")
def seen():
    return products(2400, 1)[0]


@pytest.fixture(scope="session")
def new():
    return products(1500, 2)[0]


@pytest.fixture(scope="session")
def chooser(seen):
    options = {"forest_params": SMALL, "calibrator": "blend"}
    return calibration.train(seen, "bought", classes="all", id="id", **options)
