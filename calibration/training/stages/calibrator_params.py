"""The calibrator's settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from calibration.calibrators import BY_KIND
from calibration.errors import InputError, option, shown, suggestion


class CalibratorParams(BaseModel):
    """`calibrator.params.*`. All but `folds` belong to the regression on the leaves."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    folds: int | None = Field(None, ge=2, le=20)
    C: float | None = Field(None, gt=0)
    fit_intercept: bool = True
    rescale: bool = True
    tol: float | None = Field(None, gt=0)
    max_iter: int = Field(1000, ge=1)

    def n_folds(self, n_rows: int) -> int:
        return self.folds or (5 if n_rows <= 50_000 else 3)


def checked_params(kind: str, params: Mapping[str, Any]) -> CalibratorParams:
    """Refuse an unknown calibrator or setting."""
    if kind not in (kinds := ["auto", *BY_KIND]):
        raise InputError(f"Unknown calibrator {shown(kind)}.\n{suggestion(str(kind), kinds)}")
    known = CalibratorParams.model_fields
    if unknown := [name for name in params if name not in known]:
        raise InputError(
            f"Unknown setting {shown(unknown[0])} in {option('calibrator.params')}.\n"
            + suggestion(str(unknown[0]), known)
        )
    try:
        return CalibratorParams(**params)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"Setting {fault['loc'][0]} in {option('calibrator.params')} is "
            f"{shown(fault['input'])}.\n{fault['msg']}."
        ) from None
