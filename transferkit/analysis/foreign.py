"""Anyone's predictions, as scikit-learn, XGBoost or a spreadsheet hold them."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from transferkit.analysis.graded import Graded
from transferkit.decision import Decision, LabelsDecision, NumberDecision
from transferkit.errors import TransferkitError, some
from transferkit.numerals import as_weights, read_numbers
from transferkit.predictions import Predictions
from transferkit.results import ABSOLUTE_ERROR
from transferkit.split_names import FROZEN, SPLIT_NAMES, TRAIN_DEV
from transferkit.tables import column_key, read_table
from transferkit.targets import Labels, Number, class_name, in_natural_order

PREDICTED_COLUMNS = ("predicted", "prediction", "predicted_label", "pred", "y_pred")
LABEL_COLUMNS = ("label", "true_label", "actual", "target", "y_true")
_TABLE_SPLITS = {**SPLIT_NAMES, "cross_validation": TRAIN_DEV, "held_out": TRAIN_DEV, FROZEN: FROZEN}


def grade(labels: Any, predicted: Any, groups: Any = None, classes: Sequence[Any] | None = None) -> Graded:
    """`predicted` holds labels, a row of scores per example, the second of two classes' scores, or `tk.Predictions`."""
    if isinstance(getattr(predicted, "decision", None), LabelsDecision):
        return _grade_sets(labels, predicted, groups, classes)
    if isinstance(getattr(predicted, "decision", None), NumberDecision):
        return grade_numbers(labels, predicted, groups)
    raw = _array(labels)
    if raw.ndim == 2 and raw.shape[1] > 1 and raw.dtype.kind in "biuf" and np.isin(raw, (0, 1)).all():
        return _grade_sets(raw, predicted, groups, classes)
    names, units = _names(raw, "labels"), None if groups is None else _units(_array(groups))
    if isinstance(predicted, Predictions):
        predicted, classes, decision = predicted.scores, predicted.classes, predicted.decision
        return grade(labels, predicted, groups, classes).decided(decision)
    values, headings = (
        _as_meant(_array(predicted), names),
        [class_name(each) for each in getattr(predicted, "columns", ())],
    )
    # A table's own headings say which column is which, whatever their order.
    classes = headings if len(headings) > 1 and set(names) <= set(headings) else classes
    if not 0 < len(names) == len(values) == len(values if units is None else units):
        given = f"{len(names):,} labels" + ("" if units is None else f", {len(units):,} groups")
        raise TransferkitError(f"There are {given} and {len(values):,} predictions. Give one of each per example.")
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim == 1 and (values.dtype.kind != "f" or (values == values.round()).all()):
        guesses = _names(values, "predictions")
        if not set(guesses) & set(names) and len(set(guesses)) > 1:
            raise TransferkitError(
                f"The labels are {some(in_natural_order(names))}, and the predictions "
                f"{some(in_natural_order(guesses))}. They are matched by name, so give them the same names."
            )
        known = in_natural_order([*names, *guesses])
        position = {name: index for index, name in enumerate(known)}
        truth, chosen = (np.array([position[name] for name in column]) for column in (names, guesses))
        return Graded(known, (), truth, chosen, np.arange(len(truth)) if units is None else units)
    scores = _probabilities(values)
    return Graded.of(scores, _columns(raw, scores.shape[1], classes), names, units)


def grade_detector(labels: Any, scores: Any, positive_class: Any, groups: Any, classes: Sequence[Any] | None) -> Graded:
    """Where the class to detect is named, a single column of scores is that class's."""
    if positive_class is None or isinstance(scores, Predictions) or _array(scores).shape[1:] not in ((), (1,)):
        return grade(labels, scores, groups, classes)
    names, positive = _names(_array(labels), "labels"), str(class_name(positive_class))
    rest = f"not {positive}"
    columns = _probabilities(_as_meant(_array(scores), ["0"]).ravel())
    return grade([name if name == positive else rest for name in names], columns, groups, (rest, positive))


def grade_pair(pair: Any, role: str, classes: Sequence[Any] | None = None, metric: str = "error") -> Graded:
    if isinstance(pair, Graded):
        return pair
    if not (isinstance(pair, tuple | list) and len(pair) in (2, 3) and all(hasattr(each, "__len__") for each in pair)):
        raise TransferkitError(
            f"{role} is a {type(pair).__name__}. Give a rate, (labels, predicted) or (labels, predicted, groups)."
        )
    groups = pair[2] if len(pair) == 3 else None
    return (
        grade_numbers(pair[0], pair[1], groups)
        if metric == ABSOLUTE_ERROR
        else grade(pair[0], pair[1], groups, classes)
    )


def grade_numbers(labels: Any, predicted: Any, groups: Any) -> Graded:
    sides = labels, predicted.scores if isinstance(predicted, Predictions) else predicted
    truth, values = _as_floats(*(_array(side).ravel() for side in sides))
    if len(truth) != len(values) or not len(truth) or not np.isfinite(truth + values).all():
        raise TransferkitError("A mean absolute error needs one finite number and one prediction per example.")
    units = np.arange(len(truth)) if groups is None else _units(_array(groups))
    return Graded.against(Number(), values[:, None], truth.tolist(), units)


def _as_floats(*columns: np.ndarray) -> list[np.ndarray]:
    """Columns of text are read as one, since any of them may show what a comma means."""
    texts = {
        at: [class_name(each) for each in own.tolist()]
        for at, own in enumerate(columns)
        if own.dtype.kind not in "biuf"
    }
    numbers = read_numbers((text for own in texts.values() for text in own), "The table")
    if wrong := next((text for own in texts.values() for text in own if text and text not in numbers), None):
        raise TransferkitError(f"A mean absolute error needs finite numbers, and {wrong!r:.60} is not one. Mend it.")
    return [
        np.array([numbers.get(text, np.nan) for text in texts[at]]) if at in texts else own.astype(float)
        for at, own in enumerate(columns)
    ]


def _grade_sets(labels: Any, predicted: Any, groups: Any, classes: Sequence[Any] | None) -> Graded:
    """Any number of labels each: as rows of flags, or beside `tk.Predictions` as lists of names."""
    decision: Decision = LabelsDecision()
    if isinstance(predicted, Predictions):
        predicted, classes, decision = predicted.scores, predicted.classes, predicted.decision
    scores = _array(predicted).astype(float)
    names = tuple(map(str, range(scores.shape[-1]) if classes is None else classes))
    sets = [
        [names[at] for at in np.flatnonzero(row)] if len(row) == len(names) and not isinstance(row[0], str) else row
        for row in labels
    ]
    if scores.shape != (len(sets), len(names)) or not ((scores >= 0) & (scores <= 1)).all():
        raise TransferkitError("For several labels, give each example a flag or a probability for every label.")
    units = np.arange(len(sets)) if groups is None else _units(_array(groups))
    return Graded.against(Labels(names), scores, sets, units).decided(decision)


def metric_of(table: Any, metric: str) -> str:
    """A run's own predictions of a number need not be told their metric."""
    return ABSOLUTE_ERROR if isinstance(getattr(table, "decision", None), NumberDecision) else metric


def grade_table(table: Any, metric: str) -> dict[str, Graded]:
    """By split, from columns called split, label and predicted, and optionally group and weight."""
    if isinstance(table, str | os.PathLike):
        table = read_table(Path(table).expanduser(), ("split",)).columns
        answers = (*LABEL_COLUMNS, *PREDICTED_COLUMNS)
        table = {name: _one_spelling(cells) if column_key(name) in answers else cells for name, cells in table.items()}
    scored = table if isinstance(table, Predictions) else None
    table = {**scored.metadata, "predicted": scored.guesses} if scored else table
    if not hasattr(table, "items"):
        raise TransferkitError(
            f"A {type(table).__name__} is not a table of predictions. Give error rates by name, such as train=0.01."
        )
    columns = {column_key(str(name)): values for name, values in table.items()}

    def find(*names: str) -> np.ndarray:
        if (found := next((name for name in names if name in columns), None)) is None:
            raise TransferkitError(f"The table has no column {names[0]!r}, only {some(columns, 12)}. Rename one.")
        return _array(columns[found])

    written = np.array([column_key(name) for name in _names(find("split"), "splits")])
    if strange := sorted(set(written) - _TABLE_SPLITS.keys()):
        raise TransferkitError(f"The table has the split {some(strange)}. Use train, train_dev, dev or test.")
    groups = next((_array(columns[name]) for name in ("unit", "group") if name in columns), None)
    labels = scored.metadata["label"] if scored and "label" in scored.metadata else find(*LABEL_COLUMNS)
    whole = grade_pair(
        (labels, scored or find(*PREDICTED_COLUMNS), *[groups] * (groups is not None)), "table", None, metric
    )
    if metric == "weighted_error":
        whole = replace(whole, weights=as_weights(find("weight"), "weight"))
    splits = np.array([_TABLE_SPLITS[name] for name in written])
    return {str(split): whole.part(np.flatnonzero(splits == split)) for split in np.unique(splits) if split != FROZEN}


def _one_spelling(cells: list[Any]) -> list[Any]:
    """pandas writes 1 as 1.0 in some columns and not in others, and a spreadsheet writes True as TRUE."""
    if not all(isinstance(cell, str) for cell in cells):
        return cells
    if all(re.fullmatch(r"\s*-?\d+([.,]0)?\s*", cell) for cell in set(cells)):
        return [re.sub(r"[.,]0", "", cell) for cell in cells]
    if all(cell.strip().lower() in ("true", "false") for cell in set(cells)):
        return [cell.strip().capitalize() for cell in cells]
    return cells


def pooled_classes(pairs: Mapping[str, Any]) -> list[Any] | None:
    """The classes behind columns of scores, from all the splits' labels, since one split may lack some."""
    scored = [pair for pair in pairs.values() if isinstance(pair, tuple | list) and len(pair) > 1]
    scored = [pair for pair in scored if isinstance(pair[1], Predictions) or _array(pair[0]).shape[1:] in ((), (1,))]
    shapes = [_array(pair[1]).shape for pair in scored if not isinstance(pair[1], Predictions)]
    if widths := [shape[1] for shape in shapes if len(shape) == 2]:
        return list(_columns(np.concatenate([_array(pair[0]) for pair in scored]), max(widths[0], 2), None))
    return None


def _array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = (values.float() if values.is_floating_point() else values).detach().cpu()
    try:
        return np.atleast_1d(np.asarray(values))
    except ValueError:
        raise TransferkitError("The rows are of unequal length. Give each example as many scores.") from None


def _as_meant(predicted: np.ndarray, labels: list[str]) -> np.ndarray:
    """Scores may come as text or objects, and the classes 0 and 1 as 0.0 or False."""
    if predicted.dtype.kind == "b" and set(labels) <= {"0", "1"}:
        return predicted.astype(int)
    if predicted.dtype.kind in "OU":
        texts = [str(each).strip() for each in predicted.ravel().tolist()]
        if predicted.ndim > 1 or any(re.search(r"\d[.,]\d|\d[eE]-\d", text) for text in set(texts) - set(labels)):
            with suppress(ValueError):
                numbers = np.array([text.replace(",", ".") for text in texts], float).reshape(predicted.shape)
                # Classes may themselves be called 1.5 and 2.5.
                return predicted if any("." in label for label in set(labels)) and predicted.ndim == 1 else numbers
    return predicted


def _names(values: np.ndarray, role: str) -> list[str]:
    if values.size != len(values):
        raise TransferkitError(f"The {role} have shape {values.shape}. Give one for each example.")
    names = [class_name(value) for value in values.ravel().tolist()]
    if None in names:
        raise TransferkitError(f"Row {names.index(None) + 1:,} of the {role} is empty. Fill it or leave it out.")
    return [str(name) for name in names]


def _units(groups: np.ndarray) -> np.ndarray:
    names = [class_name(group) for group in groups.tolist()]
    return np.unique(
        [f"row {row}" if name is None else f"group {name}" for row, name in enumerate(names)], False, True
    )[1]


def _probabilities(values: np.ndarray) -> np.ndarray:
    """Scores that are not probabilities are taken as logits."""
    if values.ndim > 2 or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise TransferkitError("The scores must be finite numbers, with a row per example and a column per class.")
    values, fractions = values.astype(float), values.min() >= 0 and values.max() <= 1
    if values.ndim == 1:
        values = np.stack([1 - values if fractions else 0 * values, values], 1)
    if fractions and np.allclose(values.sum(1), 1, atol=0.02):
        return values
    odds = np.exp(values - values.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def _columns(labels: np.ndarray, count: int, classes: Sequence[Any] | None) -> list[str]:
    """Unless given, the classes are column numbers, or else the labels in sorted order as scikit-learn has them."""
    if classes is None:
        numbered = labels.dtype.kind in "iuf" and np.isin(labels, np.arange(count)).all()
        classes = range(count) if numbered else sorted(set(labels.ravel().tolist()))
    if len(classes) != count:
        raise TransferkitError(
            f"The scores are for {count} classes, but {len(classes)} are named. Give classes= in the columns' order."
        )
    return _names(_array(list(classes)), "classes")
