"""Say what each change of model in a history was, from the `lineage` in the nights' summaries."""

from calibration.measures.drift.summary import StoredSummary

CHANGES = REFRESH, RECALIBRATION, NEW_MODEL, ROLL_BACK = (
    "refresh",
    "recalibration",
    "new model",
    "roll-back",
)


class ModelChanges:
    """Follows the models that ran under one name. Give `add` its nights in order of date."""

    def __init__(self) -> None:
        self._last: StoredSummary | None = None
        self._earlier_ids: set[str | None] = set()

    def add(self, entry: StoredSummary, *, is_published: bool) -> str:
        """Take a model's part of the next night's summary, and name the change, or give ""."""
        change = self._change_to(entry)
        self._last = entry
        if is_published:
            self._earlier_ids.add(entry["model_id"])
        # Going back to a parent undoes a change, even if the history begins after the parent's day.
        self._earlier_ids.add(lineage_of(entry).get("parent"))
        return change

    def _change_to(self, entry: StoredSummary) -> str:
        if self._last is None or self._last["model_id"] == entry["model_id"]:
            return ""
        if entry["model_id"] in self._earlier_ids:
            return ROLL_BACK
        now, then = lineage_of(entry), lineage_of(self._last)
        if "forest_id" in then and then["forest_id"] != now.get("forest_id"):
            return NEW_MODEL  # also a refresh of a new forest that never scored a night
        if now.get("is_refresh"):
            return REFRESH
        has_same_forest = then.get("forest_id") is not None
        return RECALIBRATION if has_same_forest or now.get("parent") else NEW_MODEL


def lineage_of(entry: StoredSummary) -> StoredSummary:
    """Give where a night's model came from. Releases up to 1.2 did not record that."""
    return entry.get("lineage", {})
