"""Find the label, weight and ids of a table, and join labels that arrived later."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from calibration import limits, names
from calibration.errors import InputError, listed, option, shown
from calibration.features.columns import rounded_message
from calibration.frames import Frame, Join, frame_of, labels
from calibration.frames.labels import Target
from calibration.frames.units import count_units, warn_of_rounded
from calibration.model.parts import refuse_classes
from calibration.model.record import Record
from calibration.settings.groups import LabelOptions
from calibration.spelling import class_of, key_text, spell

_FILLS = {"exclude": labels.UNLABELLED, "negative": labels.ASSUMED_NEGATIVE}
ALL = ("all",)
_log = logging.getLogger("leafcal")


@dataclass(frozen=True)
class Tables:
    """`labels` holds labels that arrived later. `warnings` are about the files at `places`."""

    rows: Frame
    labels: Frame | None = None
    warnings: Sequence[str] = ()
    places: Sequence[str] = ()
    # For a report's provenance.
    input: str | None = None
    where: str | None = None
    holdout: dict[str, Any] | None = None

    @classmethod
    def of(cls, rows: Any, later: Any) -> Self:
        return cls(frame_of(rows), None if later is None else frame_of(later))


def id_columns(given: tuple[str, ...], records: Sequence[Record]) -> tuple[str, ...]:
    """The ids that were given, or else those that the models remember."""
    if given or not records:
        return given
    _require_agreement([record.ids for record in records], "id", "id columns")
    return records[0].ids


def remembered_keys(records: Sequence[Record]) -> tuple[str, ...]:
    return next((record.keys for record in records if record.keys), ())


def present_ids_and_keys(
    table: Frame, ids: Sequence[str], keys: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that a table holds, in its spelling. Keys count only where they make the units."""
    columns = table.columns
    ids, keys = _found_if_present(columns, ids), _found_if_present(columns, keys)
    return ids, keys if _holds_more_together(table, keys, ids) else ()


def _holds_more_together(table: Frame, keys: Sequence[str], ids: Sequence[str]) -> bool:
    """Whether a table's units are those of the keys. Their names tell, or else a count does."""
    if not keys or not ids:
        return bool(keys)
    if set(ids) <= set(keys) or set(keys) <= set(ids):
        return len(keys) < len(ids)
    of_keys, of_ids, of_both = (count_units(table, one) for one in (keys, ids, [*keys, *ids]))
    if of_both > 1.1 * max(of_keys, of_ids):
        _log.warning(
            "The rows of one %s have several %s, and the reverse. Only those of one %s count as "
            "one, so figures may look surer than they are.",
            *map(listed, (ids, keys, keys if of_keys < of_ids else ids)),
        )
    return of_keys < of_ids


def _found_if_present(columns: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """What a model only remembers may be absent."""
    is_present = all(names.has(columns, name) for name in wanted)
    return tuple(names.find_all(columns, wanted, "id")) if is_present else ()


def _listed_classes(given: Sequence[str]) -> tuple[str, ...]:
    found = tuple(map(key_text, given[0].split(",") if len(given) == 1 else given))
    if len(found) == 1 and found[0].lower() == "all":
        return ALL
    if len(found) == 1 or "" in found or len(set(found)) < len(found):
        raise InputError(
            f"Cannot read the classes {shown(','.join(given), 200)}.\n"
            f"Name each once, as in {option('classes', 'A,B,C')}, or give 'all'."
        )
    limits.check(len(found), limits.CLASSES, "classes", "Group some.")
    return found


def _require_agreement(remembered: Sequence[Sequence[str]], flag: str, what: str) -> None:
    distinct = {tuple(map(names.folded, texts)): texts for texts in remembered}
    if len(distinct) > 1:
        ways = "; ".join(listed(texts) if texts else "none" for texts in distinct.values())
        raise InputError(
            f"The models remember different {what}: {ways}.\nSay which to use, with {option(flag)}."
        )


@dataclass(frozen=True)
class LabelColumns:
    """The label options, checked, with the models' records to fill in the gaps."""

    options: LabelOptions
    records: Sequence[Record]
    label: str
    ids: tuple[str, ...]
    row_keys: tuple[str, ...]  # of the join, if there is a table of labels
    label_keys: tuple[str, ...]
    classes: tuple[str, ...] = ()  # `ALL` until they are `counted`

    @classmethod
    def of(cls, options: LabelOptions, records: Sequence[Record], *, has_label_table: bool) -> Self:
        if not has_label_table and (options.on or options.unlabelled != "exclude"):
            raise InputError(
                f"{option('on')} and {option('unlabelled')} say how labels are joined: "
                f"give {option('label-input')}."
            )
        label = options.label
        if label is None and records:
            _require_agreement([[record.label] for record in records], "label", "labels")
            label = records[0].label
        if label is None:
            raise InputError(f"Say which column holds the label, with {option('label')}.")
        ids, classes = id_columns(options.id, records), _listed_classes(options.classes)
        if not has_label_table:
            return cls(options, records, label, ids, (), (), classes)
        if not options.on and not ids:
            raise InputError(
                "Say which columns join the labels to the rows, "
                f"with {option('on')} or {option('id')}."
            )
        pairs = [text.partition("=") for text in options.on]
        row_keys = tuple(left for left, _, _ in pairs) or ids
        label_keys = tuple(right or left for left, _, right in pairs) or ids
        return cls(options, records, label, ids, row_keys, label_keys, classes)

    def counted(self, tables: Tables) -> Self:
        """With the classes that `all` stands for, which takes a scan of the label."""
        if self.classes != ALL:
            return self
        table, target = replace(self, classes=()).find_in(tables)
        found = labels.all_classes(labels.tally(table, target.label), target.label)
        return replace(self, classes=found if found[1:] else ())

    def for_outputs(self, own: Sequence[str], count: int) -> Self:
        """With the classes of a source of scores, which may have its `own` names for them.

        Those that are listed name its outputs in order, if it has only numbered them.
        """
        given = self.classes
        if count == 2 and len(given) <= 2:
            return self
        if own and count > 2 and all(class_of(name, own) is not None for name in given):
            return replace(self, classes=tuple(own))
        is_numbered = list(own) == list(map(str, range(len(own))))
        if is_numbered and len(given) == count:
            return self
        has = f"the classes {listed(own, 30)}" if own else f"{count} classes"
        asked = f", and the label has {listed(given, 30)}" if given else ", and no names for them"
        way_out = "List them in its order with" if is_numbered and count > 2 else "Leave out"
        raise InputError(f"The forest has {has}{asked}.\n{way_out} {option('classes')}.")

    @property
    def has_several(self) -> bool:
        return len(self.classes) > 2

    @property
    def judges_several(self) -> bool:
        """Whether there are several classes, and none of them is picked as the positive one."""
        return self.has_several and self.options.positive is None

    def require_one_class(self, needed_by: str) -> None:
        if self.judges_several:
            raise refuse_classes(needed_by, self.classes)

    def require_labels(self) -> None:
        if self.has_several and self.options.unlabelled == "negative":
            raise InputError(
                f"With several classes, none is the negative one that {option('unlabelled')} asks "
                "for.\nGive those rows a class of their own, such as none."
            )

    @property
    def wanted(self) -> list[str]:
        """The columns that the rows' table may be asked for."""
        weight = [self.options.weight] if self.options.weight else []
        return [self.label, *weight, *self.ids, *(self.row_keys or remembered_keys(self.records))]

    def ids_and_keys(self, table: Frame) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """`Target.ids` and `Target.keys`."""
        columns = table.columns
        names.find_all(columns, self.options.id, "id")
        names.find_all(columns, self.row_keys, "key")
        return present_ids_and_keys(table, self.ids, self.row_keys or remembered_keys(self.records))

    def find_in(self, tables: Tables, scored: Frame | None = None) -> tuple[Frame, Target]:
        """The rows with their labels, and the columns in that table's own spelling.

        `scored` takes the place of the rows, where models have added their columns.
        """
        table = tables.rows if scored is None else scored
        options = self.options
        if tables.labels is not None:
            if type(tables.labels) is not type(table):
                raise InputError("The rows and label_input must both be Spark, or both pandas.")
            table = table.join_labels(tables.labels, self._join(tables.rows, tables.labels))
        columns = table.columns
        label = names.find(columns, self.label, "label")
        ids, keys = self.ids_and_keys(tables.rows)
        warn_of_rounded(tables.rows, ids)
        positive = None if options.positive is None else spell(options.positive)
        alike = [record for record in self.records if names.has([record.label], label)]
        if positive is None and len(self.classes) == 2:
            positive = self.classes[1]
        if positive is None and alike and not self.has_several:
            _require_agreement(
                [[str(one.positive)] for one in alike], "positive", "positive values"
            )
            positive = alike[0].positive
        hints = {record.positive for record in self.records}
        return table, Target(
            label=label,
            positive=positive,
            weight=None
            if options.weight is None
            else names.find(columns, options.weight, "weight"),
            ids=ids,
            keys=keys,
            positive_hint=hints.pop() if len(hints) == 1 else None,
            classes=self.classes,
        )

    def _join(self, rows: Frame, later: Frame) -> Join:
        of_rows, of_labels = rows.columns, later.columns
        carried = [self.label]
        if self.options.weight is not None and not names.has(of_rows, self.options.weight):
            carried.append(self.options.weight)
        join = Join(
            label_keys=names.find_all(of_labels, self.label_keys, "key", "label table"),
            carried=names.find_all(of_labels, carried, "label", "label table"),
            row_keys=names.find_all(of_rows, self.row_keys, "key"),
            fill=_FILLS[self.options.unlabelled],
        )
        for table, keys in ((rows, join.row_keys), (later, join.label_keys)):
            for name in keys:
                if table.holds_rounded(name):
                    raise InputError(rounded_message(name))
        return join
