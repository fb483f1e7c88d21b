"""What training needs to know about a method, beside its `fit` and `apply`."""

from dataclasses import replace
from typing import Any, ClassVar, Self


class Method:
    least_rows: ClassVar[int]  # of the rarer class
    simpler: ClassVar[str] = "platt"  # the method to fall back to
    in_auto: ClassVar[bool] = True
    reads_leaves: ClassVar[bool] = False

    def mirrored(self) -> Self:
        """The stage that gives 1 - p from the outputs of the forest for the other class."""
        stage: Any = self
        return replace(stage, intercept=-stage.intercept)
