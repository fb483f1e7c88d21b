"""The time to save a report on 50 models, over that of one on 5."""

import tempfile
from functools import partial

from common import seconds, show, table

import calibration

GRADES = {"A": 0.1, "B": 0.3, "C": 1}

if __name__ == "__main__":
    features, label = table("credit")
    training, held = calibration.split(features.assign(label=label)[:8000], 0.5, label="label")
    models = {
        f"model_{n}": calibration.train(
            training, "label", calibrator="platt", forest_params={"n_estimators": 5 + n}
        )
        for n in range(50)
    }
    reports = [
        calibration.evaluate(held, model=dict([*models.items()][:n]), grades=GRADES, by="SEX")
        for n in (5, 50)
    ]
    assert reports[0].metrics["columns"].items() <= reports[1].metrics["columns"].items()
    with tempfile.TemporaryDirectory() as folder:
        few, many = seconds(*(partial(one.save, folder) for one in reports), repeats=1)
    show([{"5 models, s": few, "50 models, s": many, "ratio": many / few}])
