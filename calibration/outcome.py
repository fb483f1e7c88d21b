"""What a run predicts: the label, its classes, the event, the weight, the ids, and the time.

It is settled here and nowhere else, from the options and from what the models remember. An option
always wins. jobs/labelling/ then finds its columns in the table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Self

from calibration import limits, names
from calibration.errors import InputError, listed, option, shown
from calibration.spelling import class_of, key_text, meaning, spell
from calibration.timing import Horizon

if TYPE_CHECKING:
    from calibration.parts.record import Record
    from calibration.settings.groups import LabelOptions

ALL = ("all",)  # stands for the label's own classes, until they have been counted
EXCLUDE, NEGATIVE = "exclude", "negative"
NO_WEIGHT = "none"


@dataclass(frozen=True)
class LabelJoin:
    """How labels from a table of their own meet the rows.

    `unlabelled` says what a row that finds no label is: `EXCLUDE`, `NEGATIVE`, or a class. Where
    the table lists events, `event_time` is its column of their times.
    """

    row_keys: tuple[str, ...]
    label_keys: tuple[str, ...]
    unlabelled: str = EXCLUDE
    event_time: str | None = None

    def without(self, time: str) -> Self:
        """Give a join of events without the rows' time among its keys."""
        pairs = zip(self.row_keys, self.label_keys, strict=True)
        kept = [pair for pair in pairs if not names.has([time], pair[0])]
        if not kept:
            raise InputError(
                f"Events meet their rows by a key that is not the time, {shown(time)}.\n"
                f"Name the column that says whose they are, with {option('on')}."
            )
        row_keys, label_keys = zip(*kept, strict=True)
        return replace(self, row_keys=row_keys, label_keys=label_keys)


@dataclass(frozen=True)
class Outcome:
    """The columns that say what happened to a row, how much it counts, and whose it is.

    Attributes:
        classes: The only values that the label may hold. Two classes need not be listed.
        positive: The class that `probability` is about. Of two classes, None leaves it to the
            label's values: `model_positive` if it is among them, and else the usual words for
            yes. Of several, None is a run about all of them.
        keys: The keys of a join of labels, where they group rows more coarsely than the ids do.
        model_positive: The positive class of the models, if they agree on one.
        time: The column that says when a row's features were known.
        horizon: How long after that the outcome takes to be known.
        as_of: The last day whose outcomes are complete. Once resolved, it is the day that was used.
        trained_until: In a refresh, the time up to which the rows are left out.
        remembered: The columns that only a model has named, which a table may therefore lack.
    """

    label: str
    classes: tuple[str, ...] = ()
    positive: str | None = None
    weight: str | None = None
    ids: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    join: LabelJoin | None = None
    model_positive: str | None = None
    time: str | None = None
    horizon: Horizon | None = None
    as_of: date | None = None
    trained_until: float | None = None
    remembered: frozenset[str] = frozenset()
    is_horizon_remembered: bool = False
    is_as_of_assumed: bool = False

    @classmethod
    def of(
        cls, options: "LabelOptions", records: Sequence["Record"], *, has_label_table: bool
    ) -> Self:
        """Check the options, and fill in their gaps from the models' `records`."""
        label = _label(options.label, records)
        classes = _listed_classes(options.classes)
        ids = id_columns(options.id, records)
        time = _time(options.time, records)
        join = _join(_with_remembered_keys(options, records), ids, has_label_table=has_label_table)
        if join and join.event_time and time:
            join = join.without(time)
        weight = _weight(options.weight, records)
        horizon = _horizon(options.horizon, records)
        if options.label_time and horizon is None:
            raise InputError(
                f"{option('label-time')} needs to know how long after a row's time an event "
                f"counts.\nSay so, as in {option('horizon', '90d')}."
            )
        given = {options.weight, options.time, *options.id}
        if join:
            keys = join.row_keys
            given.update(keys)
        else:
            keys = remembered_keys(records)
        remembered = {name for name in (weight, time, *ids, *keys) if name and name not in given}
        return cls(
            label=label,
            classes=classes,
            positive=_positive(options.positive, label, classes, records),
            weight=weight,
            ids=ids,
            keys=keys,
            join=join,
            model_positive=_shared_positive(records),
            time=time,
            horizon=horizon,
            as_of=_as_of(options.as_of),
            remembered=frozenset(remembered),
            is_horizon_remembered=options.horizon is None,
            is_as_of_assumed=options.as_of is None,
        )

    @property
    def units(self) -> tuple[str, ...]:
        """The columns that group rows into one customer, for folds, splits and error bars."""
        return self.without_time(self.keys or self.ids)

    def without_time(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Give those of some columns that are not the time."""
        return tuple(name for name in columns if not names.has(names.as_list(self.time), name))

    @property
    def event_time(self) -> str | None:
        """The label table's column of times, if it lists events."""
        return self.join.event_time if self.join else None

    @property
    def identity_columns(self) -> tuple[str, ...]:
        """The columns that identify a row, by which a model recognises its training rows."""
        return self.ids or self.keys

    @property
    def event_keys(self) -> tuple[str, ...]:
        """The keys on which a log of events is joined, if one is, as the option `on` has them."""
        if self.join is None or self.join.event_time is None:
            return ()
        pairs = zip(self.join.row_keys, self.join.label_keys, strict=True)
        return tuple(f"{row_key}={label_key}" for row_key, label_key in pairs)

    @property
    def row_keys(self) -> tuple[str, ...]:
        """The rows' columns that labels are joined on, if any are."""
        return self.join.row_keys if self.join else ()

    @property
    def columns(self) -> list[str]:
        """Every column that has a role here, and so is no feature."""
        optional = [*names.as_list(self.weight), *names.as_list(self.time)]
        return [self.label, *optional, *self.ids, *self.keys, *self.row_keys]

    @property
    def has_several(self) -> bool:
        """Whether the label has more than two classes."""
        return len(self.classes) > 2

    @property
    def judges_several(self) -> bool:
        """Whether there are several classes, and none of them is picked as the positive one."""
        return self.has_several and self.positive is None

    def require_one_class(self, needed_by: str) -> None:
        """Refuse an option that is about one class, in a run about several."""
        if self.judges_several:
            raise refuse_classes(needed_by, self.classes)

    def refuse_negative_unlabelled(self) -> None:
        """Refuse `unlabelled='negative'` for a multiclass label with no class of that name."""
        is_a_class = class_of(NEGATIVE, self.classes) is not None
        if self.has_several and self.join and self.join.unlabelled == NEGATIVE and not is_a_class:
            raise InputError(
                f"With several classes, none is the negative one that {option('unlabelled')} asks "
                f"for.\nName the class of those rows, as in {option('unlabelled', 'none')}."
            )

    def for_outputs(
        self, forest_classes: Sequence[str], count: int, *, is_named: bool = True
    ) -> Self:
        """Give this outcome with its classes in the order of a forest's `count` outputs.

        `forest_classes` are the forest's names for its outputs. If those are only 0, 1, 2 and so
        on, the classes that the user has listed name them in turn. With `is_named`, as for a
        leafcal model, such numbers count as real names. It raises if the two lists cannot be
        matched.
        """
        if count == 2 and not self.has_several:
            return self
        is_numbered = _are_numbered(forest_classes)
        are_all_in_forest = bool(forest_classes) and all(
            class_of(name, forest_classes) is not None for name in self.classes
        )
        if is_numbered and len(self.classes) == count and not (are_all_in_forest and is_named):
            return self
        if are_all_in_forest and count > 2:
            return replace(self, classes=tuple(forest_classes))

        of_forest = f"{count} classes"
        if forest_classes:
            of_forest = f"the classes {listed(forest_classes, 30)}"
        of_label = "no names for them"
        if self.classes:
            of_label = f"the label has {listed(self.classes, 30)}"
        way_out = "List them in its order with" if is_numbered and count > 2 else "Leave out"
        raise InputError(
            f"The forest has {of_forest}, and {of_label}.\n{way_out} {option('classes')}."
        )

    def name_of_first_output(self, forest_classes: Sequence[str]) -> str | None:
        """Give the class of a binary forest's first output, or None if nothing names it."""
        if _are_numbered(forest_classes) and len(self.classes) == 2:
            return self.classes[0]
        return forest_classes[0] if forest_classes else None


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether classes are only called 0, 1, 2 and so on."""
    return list(names) == [str(number) for number in range(len(names))]


def id_columns(given: tuple[str, ...], records: Sequence["Record"]) -> tuple[str, ...]:
    """Give the ids that the user has named, or else those that the models remember."""
    if given or not records:
        return given
    _require_agreement([record.ids for record in records], "id", "id columns")
    return records[0].ids


def remembered_keys(records: Sequence["Record"]) -> tuple[str, ...]:
    """Give the keys on which a model's labels were joined, if they grouped its rows."""
    return next((record.keys for record in records if record.keys), ())


def refuse_classes(needed_by: str, classes: Sequence[str]) -> InputError:
    """Make the error for an option that is about one class, where there are several."""
    return InputError(
        f"{option(needed_by)} is about one class, and there are {listed(classes)}.\n"
        f"Name one with {option('positive')}."
    )


def _label(given: str | None, records: Sequence["Record"]) -> str:
    """Give the label's column that was named, or else the one that the models remember."""
    if given is not None:
        return given
    if not records:
        raise InputError(f"Say which column holds the label, with {option('label')}.")
    _require_agreement([[record.label] for record in records], "label", "labels")
    return records[0].label


def _shared_positive(records: Sequence["Record"]) -> str | None:
    """Give the positive class of the models, or None unless they have the same."""
    meanings = {meaning(record.positive) for record in records}
    return records[-1].positive if len(meanings) == 1 else None


def _positive(
    given: object, label: str, classes: Sequence[str], records: Sequence["Record"]
) -> str | None:
    """Give the class that was named, or else the one of two that this label's models predict."""
    if given is not None:
        return spell(given)
    has_several = len(classes) > 2 or any(record.classes for record in records)
    of_label = [record for record in records if names.has([record.label], label)]
    if has_several or not of_label:
        return None
    by_meaning = {meaning(record.positive): [str(record.positive)] for record in of_label}
    _require_agreement([*by_meaning.values()], "positive", "positive values")
    return of_label[0].positive


def _weight(given: str | None, records: Sequence["Record"]) -> str | None:
    """Give the weight's column. Models that are compared are all judged by one weight."""
    if given is not None:
        return None if names.folded(given) == NO_WEIGHT else given
    remembered = [record.weight for record in records if record.weight]
    _require_agreement([[name] for name in remembered], "weight", "weights")
    return remembered[0] if remembered else None


def _time(given: str | None, records: Sequence["Record"]) -> str | None:
    """Give the time's column that was named, or else the one that the models remember."""
    if given is not None:
        return given
    remembered = [record.timeline.column for record in records if record.timeline]
    _require_agreement([[name] for name in remembered], "time", "times")
    return remembered[0] if remembered else None


def _horizon(given: str | None, records: Sequence["Record"]) -> Horizon | None:
    """Give the horizon that was named, or else the one that the models remember."""
    if given is not None:
        return Horizon.parse(given)
    timelines = [record.timeline for record in records if record.timeline]
    remembered = [timeline.horizon for timeline in timelines if timeline.horizon]
    _require_agreement([[str(horizon)] for horizon in remembered], "horizon", "horizons")
    return remembered[0] if remembered else None


def _as_of(given: str | None) -> date | None:
    try:
        return date.fromisoformat(given) if given else None
    except ValueError:  # only a command fills in its run date
        raise InputError(f"Setting as_of is {shown(given)}.\nWrite it as 2024-01-31.") from None


def _with_remembered_keys(options: "LabelOptions", records: Sequence["Record"]) -> "LabelOptions":
    """Join a log of events on the keys that a model's own were joined on, unless any are named."""
    if options.on or options.id or not options.label_time:
        return options
    remembered = (record.timeline.event_keys for record in records if record.timeline)
    return replace(options, on=next(filter(None, remembered), ()))


def _join(
    options: "LabelOptions", ids: tuple[str, ...], *, has_label_table: bool
) -> LabelJoin | None:
    """Say how a table of labels is joined: on `on`, or else on the ids. None if there is none."""
    if not has_label_table:
        if options.label_time:
            raise InputError(
                f"{option('label-time')} names a column of a table of events: "
                f"give that with {option('label-input')}."
            )
        if options.on or options.unlabelled != EXCLUDE:
            raise InputError(
                f"{option('on')} and {option('unlabelled')} say how labels are joined: "
                f"give {option('label-input')}."
            )
        return None
    if not options.on and not ids:
        raise InputError(
            f"Say which columns join the labels to the rows, with {option('on')} or {option('id')}."
        )
    pairs = [text.partition("=") for text in options.on]
    row_keys = tuple(left for left, _, _ in pairs)
    label_keys = tuple(right or left for left, _, right in pairs)
    return LabelJoin(row_keys or ids, label_keys or ids, options.unlabelled, options.label_time)


def _listed_classes(given: Sequence[str]) -> tuple[str, ...]:
    """Read the classes that the user has listed, one by one or in one text with commas."""
    texts = given[0].split(",") if len(given) == 1 else given
    classes = tuple(map(key_text, texts))
    if len(classes) == 1 and classes[0].lower() == "all":
        return ALL
    if len(classes) == 1 or "" in classes or len(set(classes)) < len(classes):
        raise InputError(
            f"Cannot read the classes {shown(','.join(given), 200)}.\n"
            f"Name each once, as in {option('classes', 'A,B,C')}, or give 'all'."
        )
    limits.check(len(classes), limits.CLASSES, "classes", "Group some.")
    return classes


def _require_agreement(remembered: Sequence[Sequence[str]], flag: str, what: str) -> None:
    """Refuse models that remember different values for an option that the user left open."""
    distinct = {tuple(map(names.folded, texts)): texts for texts in remembered}
    if len(distinct) > 1:
        ways = "; ".join(listed(texts) if texts else "none" for texts in distinct.values())
        raise InputError(
            f"The models remember different {what}: {ways}.\nSay which to use, with {option(flag)}."
        )
