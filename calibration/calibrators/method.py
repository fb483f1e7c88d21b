"""What training needs to know about a method, beside its `fit` and `apply`."""

from typing import ClassVar


class Method:
    least_rows: ClassVar[int]  # of the rarer class
    simpler: ClassVar[str] = "platt"  # the method to fall back to
    in_auto: ClassVar[bool] = True
    reads_leaves: ClassVar[bool] = False
