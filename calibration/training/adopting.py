"""Adopt a source of scores that is already fitted: the steps that all share, and a parent model."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa

from calibration import limits, names
from calibration.calibrators import TwoClasses
from calibration.calibrators.correction import Correction
from calibration.errors import InputError, option, shown
from calibration.features import Feature
from calibration.features.arrow_columns import family
from calibration.features.infer import categories_of
from calibration.logits import logit
from calibration.outcome import NO_WEIGHT
from calibration.parts import ModelParts
from calibration.parts.heads import ForestHead, ScoreColumns
from calibration.parts.record import Record
from calibration.training import building, direction, own_rows
from calibration.training.correcting import up_to_last_reordering
from calibration.training.design import Design
from calibration.training.fit_inputs import FitInputs, Origin

TURNED_ROUND = "Higher scores are positive less often in these rows, so the score is turned round."
_NO_DRIFT = 0.1  # in AUC below a half. A model that has gone stale stops short of that.
_log = logging.getLogger("leafcal")
_GRADES_LOST = "The parent's grades are for the other class, so this model does not keep them."


class Adoption(ABC):
    """A source of scores that leafcal keeps as it is, and calibrates."""

    parent: ModelParts | None = None
    n_score_columns = 0
    known_columns: Sequence[str] = ()  # the features' names, where no table is needed to tell
    known_texts: Sequence[str] = ()  # those that a CSV file must give as they are typed

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        """Give the source's class names, if it has any, and its number of classes.

        `classes` are the names that the user gave.
        """
        return (), 2

    def columns(self, offered: Sequence[str]) -> list[str]:
        """Give the features' names, given the table's columns that have no other role."""
        return list(self.known_columns)

    @abstractmethod
    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        """Give the features, from their columns of the sample."""

    @abstractmethod
    def origin(self, design: Design, inputs: FitInputs) -> Origin:
        """Give the head that scores the rows, and what is known of it."""

    def design(self, inputs: FitInputs, features: Sequence[Feature]) -> tuple[FitInputs, Design]:
        """Encode the sample, and give it with the inputs in the features' spelling."""
        inputs = _in_features_spelling(inputs, features)
        segments = [inputs.correct_by] if inputs.correct_by else []
        if self.parent:
            segments += [correction.feature.name for correction in self.parent.scorer.corrections]
        return inputs, Design.of(inputs, features, segment_columns=segments)

    def calibrate(self, inputs: FitInputs, features: Sequence[Feature]) -> ModelParts:
        """Score the sample, find out which class the scores are about, and calibrate them."""
        inputs, design = self.design(inputs, features)
        origin = self.origin(design, inputs)
        design = design.with_lookup(origin.lookup)
        score = design.predict(origin.scorer(design.features))
        if design.n_classes > 2 and isinstance(origin.head, ForestHead):
            classes = inputs.sample.classes.names
            inputs.checks.enforce(direction.check_order(score, design.label, classes, "classes"))
        elif design.n_classes == 2 and self._is_for_other_class(score, design, inputs):
            origin = _for_other_class(origin)
            score = design.predict(origin.scorer(design.features))
        direction.log_auc(score, design.label, design.weight)
        return building.calibrate(inputs, design, origin, score)

    def _is_for_other_class(self, score: np.ndarray, design: Design, inputs: FitInputs) -> bool:
        """Whether the score of two classes is about the one that is not positive here."""
        class_names, _ = self.outputs(inputs.outcome.classes)
        first = inputs.outcome.name_of_first_output(class_names)
        if first is not None and inputs.sample.classes.means_positive(first):
            return not direction.falls(-score, design.label, is_meant_to_rise=True)
        # With no names, a score is usually that of the event.
        is_other = direction.falls(score, design.label, is_meant_to_rise=True)
        if is_other:
            _log.warning("%s", TURNED_ROUND)
        return is_other


def _in_features_spelling(inputs: FitInputs, features: Sequence[Feature]) -> FitInputs:
    """Rename the sample's columns, which are in the features' order, as the features spell them."""
    spellings, correct_by = [feature.name for feature in features], inputs.correct_by
    if correct_by and names.has(spellings, correct_by):
        correct_by = names.find(spellings, correct_by, "feature")
    elif correct_by:
        spellings.append(correct_by)
    columns = dict(zip(spellings, inputs.sample.columns.values(), strict=True))
    return replace(inputs, sample=replace(inputs.sample, columns=columns), correct_by=correct_by)


def _for_other_class(origin: Origin) -> Origin:
    """Mirror an origin of two classes, so that each score s becomes 1 - s.

    A parent's stages, the sampling offset and the monotone signs turn too. Grades are dropped.
    """
    assert not isinstance(origin.head, ScoreColumns)
    head, parent, notes = origin.head.mirrored(), origin.parent_scorer, list(origin.notes)
    if parent:
        stages = cast(Sequence[TwoClasses | Correction], parent.stages)
        parent = replace(parent, head=head, stages=tuple(stage.mirrored() for stage in stages))
    if origin.grades:
        notes.append(_GRADES_LOST)
    return replace(
        origin,
        head=head,
        sampling_offset=-cast(float, origin.sampling_offset),
        parent_scorer=parent,
        grades=None,
        notes=notes,
        parents_probability=None,
        monotone=[-sign for sign in origin.monotone],
    )


class AdoptedModel(Adoption):
    """A leafcal model, which becomes the parent of the new one."""

    parent: ModelParts

    def __init__(self, parent: ModelParts) -> None:
        self.parent = parent
        self.known_columns = [feature.name for feature in parent.scorer.features]
        self.n_score_columns = 0 if parent.scorer.has_forest else len(parent.scorer.head.reads)

    def outputs(self, classes: Sequence[str]) -> tuple[Sequence[str], int]:
        return self.parent.scorer.classes, len(self.parent.scorer.classes) or 2

    def features(self, sampled: Mapping[str, pa.Array]) -> Sequence[Feature]:
        return [
            _retyped_empty_feature(feature, column) if self.parent.was_empty(feature) else feature
            for feature, column in zip(self.parent.scorer.features, sampled.values(), strict=True)
        ]

    def origin(self, design: Design, inputs: FitInputs) -> Origin:
        """Describe the parent. This also runs the check `seen`, and may ask for a base rate."""
        scorer, record = self.parent.scorer, self.parent.record
        _require_base_rate(record, inputs)
        probability = design.predict(scorer)
        _require_weight(record, inputs, float(np.average(probability[0], weights=design.weight)))
        shares = own_rows.own_shares(self.parent, design)
        inputs.checks.enforce(own_rows.check_seen(shares))
        return Origin(
            scorer.head,
            record.forest,
            record.forest_params,
            record.score_correction,
            parent=self.parent.model_id,
            weight=record.weight if record.weight in inputs.outcome.remembered else None,
            seen=record.seen,
            timeline=record.timeline,
            parent_scorer=up_to_last_reordering(scorer, without=inputs.correct_by),
            lookup=scorer.lookup,
            grades=record.grades,
            graded_class=record.graded_class,
            parents_probability=probability,
            monotone=[record.monotone.get(name, 0) for name in self.known_columns],
            parent_is_in_sample=bool(shares.leaves),
        )

    def predicts_other_class(self, score: np.ndarray, design: Design, inputs: FitInputs) -> bool:
        """Whether the parent has two classes, and predicts the one that is not positive here."""
        if design.n_classes > 2:
            classes = inputs.sample.classes.names
            inputs.checks.enforce(direction.check_order(score, design.label, classes, "classes"))
            return False
        if not np.ptp(design.rows.label):  # which gives no ranking to judge by
            return inputs.sample.classes.means_positive(self.parent.record.positive) is False
        return self._is_for_other_class(score, design, inputs)

    def _is_for_other_class(self, score: np.ndarray, design: Design, inputs: FitInputs) -> bool:
        """Whether the parent predicts the other class. Refuse a label that has turned round."""
        record = self.parent.record
        is_same_label = names.has([record.label], inputs.outcome.label)
        is_same_class = inputs.sample.classes.means_positive(record.positive)
        if not (is_same_label and is_same_class):
            # The other class, or the same one under another name: the scores show which.
            return direction.falls(score, design.label, is_meant_to_rise=bool(is_same_class))
        if direction.falls(score, design.label, is_meant_to_rise=True, beyond=_NO_DRIFT):
            raise InputError(
                f"The model predicts {shown(record.positive)} in {shown(record.label)}, but here "
                "that is far less common where its scores are higher.\n"
                "If the label is now coded the other way round, recode it, or name the event "
                f"with {option('positive')}."
            )
        return False


def _retyped_empty_feature(feature: Feature, column: pa.Array) -> Feature:
    """Give a feature that was all missing at training the kind that its column has now.

    The forest never reads such a feature, so no score changes.
    """
    if family(column.type) in ("number", "empty"):
        return feature
    names = categories_of(column)
    return Feature(feature.name, "category", names if len(names) <= limits.SEGMENTS else ())


def _require_base_rate(record: Record, inputs: FitInputs) -> None:
    """Refuse a table that is resampled as the parent's was, unless a base rate is given again."""
    known, sample = record.base_rate, inputs.sample
    if known is None or inputs.base_rate or not sample.classes.means_positive(record.positive):
        return
    if _is_resampled(sample.positive_share, known.in_table, known.stated):
        raise InputError(
            f"The parent was given a base rate of {known.stated:.3g} for a table with "
            f"{known.in_table:.1%} of positives, and this table has {sample.positive_share:.1%}.\n"
            f"Give the true share with {option('base-rate')}, even if it is this table's own."
        )


def _require_weight(record: Record, inputs: FitInputs, expected: float) -> None:
    """Refuse a table that is thinned as the parent's was, and lacks the weight that undid that.

    `expected` is the parent's mean probability on it.
    """
    outcome, sample, drawn = inputs.outcome, inputs.sample, record.sampling
    is_lacking = outcome.weight is None and record.weight in outcome.remembered
    if not is_lacking or inputs.base_rate or not sample.classes.means_positive(record.positive):
        return
    if not (drawn.positives and drawn.positive_rate and drawn.negative_rate):
        return
    positives = drawn.positives / drawn.positive_rate
    then = positives / (positives + (drawn.rows - drawn.positives) / drawn.negative_rate)
    if _is_resampled(sample.positive_share, then, expected):
        raise InputError(
            f"The table lacks the parent's weight {shown(record.weight)}. Without one it has "
            f"{sample.positive_share:.1%} of positives, where the parent expects {expected:.1%}.\n"
            f"Name this table's weight with {option('weight')}. If every row counts once, give "
            f"{option('weight', NO_WEIGHT)}."
        )


def _is_resampled(share: float, in_parents_table: float, true: float) -> bool:
    """Say whether a share of positives is far from the true one, and more like the parent's."""
    now, then, wanted = logit(np.array([share, in_parents_table, true]))
    return bool(abs(now - wanted) > max(abs(now - then), np.log(2)))
