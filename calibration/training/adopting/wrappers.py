"""Find the one fitted forest inside a search, a frozen estimator or a calibrated one."""

from typing import Any

from calibration.errors import InputError, option

# For each wrapper, by its class's name: the attribute that holds its forest or forests.
_HOLDERS = {
    "BaseSearchCV": "best_estimator_",
    "FrozenEstimator": "estimator",
    "BaseThresholdClassifier": "estimator_",
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "_CalibratedClassifier": "estimator",
    "CVBooster": "boosters",
}


def unwrapped(model: Any) -> Any:
    wrappers = [kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _HOLDERS]
    if not wrappers:
        return model
    name, attribute = type(model).__name__, _HOLDERS[wrappers[0]]
    held = getattr(model, attribute, [])
    forests = held if isinstance(held, list) else [held]
    if not forests:
        raise InputError(f"This {name} holds no fitted forest.\nFit it; a search needs refit=True.")
    if len(forests) > 1:
        raise InputError(
            f"This {name} holds {len(forests)} forests, and leafcal calibrates one.\n"
            f"Hand over one from its {attribute}, or calibrate a column of its scores with "
            f"{option('score-column')}."
        )
    return unwrapped(forests[0])
