"""`tk.fit`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from transferkit import __version__, interruptions, store
from transferkit.api import launching
from transferkit.api.allocation import fewer_collections, keep_freed_memory
from transferkit.api.findings import errors_by_target, positive_of, rules_by_target
from transferkit.api.reopening import Kept
from transferkit.api.run import Run
from transferkit.data.augmentation import Augmentation
from transferkit.data.contents import Step
from transferkit.data.examples import metadata_names
from transferkit.data.labelled import Labelled
from transferkit.data.memory import label_setting
from transferkit.errors import TransferkitError, collect_notes, counted, note, some
from transferkit.inputs.audio import Stretch
from transferkit.progress import say, showing
from transferkit.recipe import LOCATION_LISTS, LOCATIONS, PLACEMENT, SUFFIXES, Recipe
from transferkit.results import ABSOLUTE_ERROR
from transferkit.split_names import DEV, SPLITS, TRAIN
from transferkit.tables import column_key
from transferkit.targets import Number, in_words
from transferkit.workspace import Workspace, digest

_FOR_NUMBERS = ("auto", "error", "weighted_error")


def fit(
    data: Any = None,
    labels: Any = None,
    /,
    *,
    overwrite: bool = False,
    progress: bool = True,
    logger: Any = None,
    callbacks: Any = None,
    preprocess: Step | None = None,
    **settings: Any,
) -> Run:
    """Train a model and save it as a run.

    `data` is a folder, a table, a built-in name, a recipe file, a `tk.Recipe`, a Dataset, or pictures, clips or
    texts followed by their labels. `settings` are those of `tk.Recipe`, and override a recipe's. `logger` and
    `callbacks` are Lightning's, and follow the gradient steps. `progress=False` prints nothing. `preprocess` is a
    function of yours that changes each input: it takes a PIL image, samples and their rate, or a text.
    """
    with showing(progress):
        run = train(data if labels is None else (data, labels), settings, overwrite, logger, callbacks, preprocess)
        if launching.is_first() or run.recipe.devices == 1:
            say(run.summary())
    return run


def read_recipe(source: Any, settings: dict[str, Any]) -> tuple[Recipe, dict[str, Any]]:
    """The recipe, and the data and backbone given as Python objects, which a recipe cannot hold."""
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(SUFFIXES):
        source = Recipe.read(source)
    if not isinstance(source, Recipe):
        source, settings = Recipe(), settings if source is None else {"data": source, **settings}
    objects = {
        name: value
        for name, value in settings.items()
        if name in ("data", "dev", "test", "backbone") and not isinstance(value, str | os.PathLike | None)
    }
    named = {name: type(value).__name__ if name == "backbone" else None for name, value in objects.items()}
    if isinstance(earlier := objects.get("backbone"), Run):
        named["backbone"] = str(earlier.path)
    recipe = source.replace(**{**settings, **named})
    if recipe.data is None and "data" not in objects:
        raise TransferkitError("There is no data. Give a folder or a table, or set data in the recipe.")
    recipe.check_together()
    return recipe.replace(label_column=label_setting(recipe.label_column, objects.get("data"))), objects


def train(
    source: Any,
    settings: dict[str, Any],
    overwrite: bool,
    logger: Any = None,
    callbacks: Any = None,
    step: Step | None = None,
    may_launch: bool = False,
) -> Run:
    """`may_launch` says that this program can be started again for each process, as the command line can."""
    recipe, objects = read_recipe(source, settings)
    keep_freed_memory()
    if launching.wanted(recipe) > launching.started_together() and not may_launch:
        if objects or logger or callbacks or step:
            raise TransferkitError(
                f"devices={recipe.devices} starts new processes, which cannot be given Python objects. "
                f"Start your script with `torchrun --nproc-per-node {recipe.devices}` instead."
            )
        return Run(launching.in_other_processes(recipe, overwrite), device=recipe.device)
    out = Path(recipe.out).expanduser() if recipe.out else None
    earlier = store.read_record(out)["identity"] if out and store.is_run(out) and not overwrite else {}
    store.check_destination(out, overwrite or earlier.get("settings") == settings_digest(recipe))
    with (
        interruptions.handled(unless_taken=True),
        fewer_collections(),
        launching.joined(recipe) as device,
        collect_notes() as notes,
    ):
        given = {**recipe.to_dict(), **objects}
        # The data comes first: its mistakes are the commonest, and can be reported before torch is imported.
        accept = partial(_check_settings, recipe, given["backbone"])
        labelled = Labelled(recipe, given["data"], given["dev"], given["test"], step=step, accept=accept)
        augmentation = Augmentation.of(recipe, labelled)
        from transferkit.api import saving
        from transferkit.api.weights import find_origins
        from transferkit.models.devices import Compute
        from transferkit.studies.judge import Judge
        from transferkit.studies.selection import select
        from transferkit.training import team
        from transferkit.training.features import Extractor

        compute = Compute.choose(device, recipe.precision)
        compute = replace(compute, mixed=all(team.everyones(lambda: compute.mixed)))
        extractor, origins = (
            Extractor(labelled.contents, compute, recipe.seed, augmentation),
            find_origins(recipe, given["backbone"], labelled),
        )
        identity = {
            "settings": settings_digest(recipe),
            "data": labelled.fingerprint() + (augmentation.noise.digest if augmentation.noise else ""),
            "backbone": "auto" if given["backbone"] == "auto" else origins[0].digest(),
        }
        if (
            len(
                set(
                    team.everyones(lambda: digest([identity, recipe.out, [each.architecture.name for each in origins]]))
                )
            )
            > 1
        ):
            raise TransferkitError(
                "The processes differ in their settings, data or weights. For a fit each, set devices=1."
            )
        workspace = Workspace.of_fit(out, [identity, compute.device.type, compute.precision, __version__])
        if out and earlier == identity and (logger or callbacks):
            raise TransferkitError(
                f"{out} already holds this run, so the logger and callbacks would see nothing. "
                "Choose another folder, or pass overwrite=True."
            )
        if out and earlier == identity:
            say(f"{out} already holds this run; nothing to do.")
            workspace.clear()
            run = Run(out, module=origins[0].source.module, device=device, preprocess=step)
            run.kept = Kept(labelled if labelled.in_memory and not labelled.restore(run.examples, SPLITS) else None)
            return run
        team.led(lambda: store.check_destination(out, overwrite))
        if origins[0].ready:
            labelled.mark_seen(origins[0].ready.tuned_on)
        labelled.hold_out_if_large()
        count = counted(len(labelled.real(labelled.rows(TRAIN))), labelled.contents.noun)
        say(
            f"Training on {count}, to predict {in_words(labelled.targets)}"
            + f", in {team.size()} processes" * (team.size() > 1)
            + "."
        )
        _note_unchecked(labelled)
        judge = Judge(recipe, labelled, extractor, workspace=workspace)
        callbacks = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []
        with compute.seeded(recipe.seed), workspace.until_finished():
            outcome = select(judge, origins, logger, callbacks)
            automatic = [name for name, value in recipe if value == "auto" and getattr(outcome.recipe, name) != "auto"]
            history = saving.History(automatic, judge.trials, notes, identity)
            return saving.save(
                outcome, labelled.targets, labelled, extractor, history, out, overwrite, workspace.folder
            )


def settings_digest(recipe: Recipe) -> str:
    """Of those that decide the result, other than where things lie."""
    return digest(recipe.model_dump(exclude={*LOCATIONS, *LOCATION_LISTS, *PLACEMENT}))


def _check_settings(recipe: Recipe, backbone: Any, labelled: Labelled) -> None:
    """What would fail after the training fails before it."""
    labelled.class_weights(recipe.class_weights)
    numbers = [isinstance(target, Number) for target in labelled.targets.values()]
    if not any(numbers) if recipe.aim == ABSOLUTE_ERROR else all(numbers) and recipe.metric not in _FOR_NUMBERS:
        raise TransferkitError(
            f'metric="{recipe.metric}" does not apply to {in_words(labelled.targets)}. Leave it out.'
        )
    columns = {"group", *map(column_key, [recipe.group_column or "", *metadata_names(labelled.examples)])}
    if absent := [name for name in recipe.audit_by or () if column_key(name) not in columns]:
        note(f"audit_by names {some(absent)}, which this data lacks. `evaluate` will need a table that has it.")
    errors_by_target("baseline_error", recipe.baseline_error, labelled.targets)
    for name, rules in rules_by_target(recipe, labelled.targets).items():
        if rules.threshold_rules or rules.positive_class:
            positive_of(rules.positive_class, labelled.targets[name], labelled.answers.columns[name])
    if backbone != "auto":
        from transferkit.api.weights import check_backbone

        check_backbone(recipe, backbone, labelled.contents.kind)


def _note_unchecked(labelled: Labelled) -> None:
    if len(labelled.choosing_dev()):
        return
    if len(labelled.rows(DEV)):
        name, count = next(iter(labelled.scarce_in_dev().items()))
        few = counted(count, "example") + f" with a {name}" * (len(labelled.targets) > 1)
        note(f"Dev has only {few}, so it is scored, but cross-validation makes the choices.")
    if names := labelled.classes_in_one_unit():
        what = f"one {labelled.contents.noun} or one group"
        stretches = any(isinstance(example.item, Stretch) for example in labelled.examples)
        how = " A recording's stretches are one group, unless the table has a group column." * stretches
        note(f"The held-out score does not check classes that have only {what}: {some(names, 10)}.{how}")
