"""LightGBM."""

import re
from functools import partial
from typing import Any

import lightgbm

from calibration.forest.monotone import parse_directions
from calibration.importers import unsupported
from calibration.importers.base import MARGIN_NOTE, Converted, left_out_notes
from calibration.importers.lightgbm import trees
from calibration.importers.lightgbm.categories import place_lists
from calibration.logits import sigmoid


def load(data: bytes) -> lightgbm.Booster:
    text = data.decode().replace("\r\n", "\n")
    _refuse_damage(text.encode())
    return lightgbm.Booster(model_str=text)


def _refuse_damage(text: bytes) -> None:
    """LightGBM ends the whole process on some damaged files, and reads part of others."""
    # Before version 2.2 the importances follow the trees directly.
    end = re.search(rb"^(end of trees|\n?feature.importances:)", text, re.MULTILINE)
    sizes = re.search(rb"^tree_sizes=(.*)\n\n", text, re.MULTILINE)
    if not end:
        raise ValueError("its trees are cut short")
    if sizes:
        stated_end = sizes.end() + sum(map(int, sizes[1].split()))
        between = text[min(stated_end, end.start()) : max(stated_end, end.start())]
        if between.strip():
            raise ValueError("its trees were edited, and do not match its tree_sizes line")


def convert(model: Any) -> Converted:
    if not isinstance(model, lightgbm.Booster | lightgbm.LGBMModel):
        raise unsupported(model)
    booster: Any = model if isinstance(model, lightgbm.Booster) else model.booster_
    text = booster.model_to_string()
    head = trees.fields(text.partition("\nTree=")[0])
    gives_margin = trees.has_own_loss(head)
    if gives_margin and isinstance(model, lightgbm.LGBMRegressor | lightgbm.LGBMRanker):
        raise unsupported(model)
    forest, names = trees.convert(text), booster.feature_name()
    category_lists = booster.pandas_categorical or []
    return Converted(
        kind="lightgbm",
        forest=forest,
        score=(lambda matrix: sigmoid(booster.predict(matrix)))
        if gives_margin
        else booster.predict,
        leaves=lambda matrix: booster.predict(matrix, pred_leaf=True),
        n_features=len(names),
        names=None if names == [f"Column_{n}" for n in range(len(names))] else names,
        categories=partial(place_lists, category_lists, head["feature_infos"].split()),
        name_form=lambda name: name.replace(" ", "_"),
        monotone=parse_directions(head.get("monotone_constraints")),
        notes=[MARGIN_NOTE] * gives_margin
        + left_out_notes(booster.num_trees() - forest.n_trees, forest.n_trees),
    )
