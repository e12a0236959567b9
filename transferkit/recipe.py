"""The settings of a fit, under the same names in Python, YAML and the command line."""

import difflib
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import pydantic
import yaml
from pydantic import Field

from transferkit.errors import TransferkitError, first_line, some
from transferkit.files import read_text
from transferkit.tables import column_key
from transferkit.targets import class_name

MOST_BYTES = 1_000_000
MOST_NESTING = 8
SUFFIXES = (".yaml", ".yml")
LOCATIONS = ("data", "dev", "test", "backbone", "weights", "noise", "fonts")
LOCATION_LISTS = ("extra", "corrections")
FONTS = "fonts:"
"""How data that is drawn from fonts begins."""
SLURM_SETTINGS = ("gpus", "nodes", "cpus", "memory", "time", "partition", "account")
PLACEMENT = ("out", "device", "devices", *SLURM_SETTINGS)
"""The settings that say where a fit runs, and not what it makes."""
THRESHOLD_RULES = ("threshold", "min_recall", "min_precision")
DECISION_SETTINGS = ("positive_class", *THRESHOLD_RULES, "target_error", "coverage")
_MAPPING_SETTINGS = ("class_weights", "target_kind", "baseline_error", "augment", "augment_only", "max_gap")
_LIST_SETTINGS = ("augment_only", "mirror", "snr", "audit_by")
_KEYWORD_SETTINGS = (
    "input",
    "target_kind",
    "depth",
    "pad_to",
    "pooling",
    "size",
    "head",
    "views",
    "tune_last",
    "effort",
    "metric",
    "threshold",
    "device",
    "precision",
    "regularization",
    "augment",
    "style",
    "epochs",
    "batch_size",
    "devices",
)
# Any other value of these is the user's own name for something, and keeps its case.
_KEYWORDS = {"backbone": ("auto",), "group_column": ("none",), "class_weights": ("auto", "none", "balanced")}

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Strength = Annotated[float, Field(ge=0, le=10)]
Decibels = Annotated[float, Field(ge=-40, le=100)]
Error = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
SlurmName = Annotated[str, Field(pattern=r"^[\w.,@+-]+$")]
Kind = Literal["auto", "class", "labels", "number"]
Pooling = Literal["native", "mean", "grid2", "grid4", "mean+max", "mean+spectrum", "mean+ngrams"]
Precision = Literal["auto", "float32", "bfloat16"]
Metric = Literal[
    "auto", "log_loss", "accuracy", "error", "balanced_accuracy", "macro_f1", "weighted_error", "mean_absolute_error"
]
ClassWeights = Literal["auto", "none", "balanced"] | dict[str, Positive]


def _setting(default: Any, meaning: str, values: str) -> Any:
    return Field(default, description=meaning, json_schema_extra={"values": values})


class Recipe(pydantic.BaseModel):
    """What to train on and how. Settings left at "auto" are chosen by the held-out metric."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    data: str | None = _setting(None, "The labelled examples.", "a folder, a table, a built-in name or fonts:A-Z")
    dev: str | None = _setting(None, "Examples that choose the settings.", "a folder or a table")
    test: str | None = _setting(None, "Examples that only score the result.", "a folder or a table")
    extra: list[str] | None = _setting(
        None, "More examples that only train, such as those that `suggest` picked.", "tables or folders"
    )
    corrections: list[str] | None = _setting(None, "Labels to change and examples to leave out.", "tables")
    input: Literal["auto", "image", "audio", "text"] = _setting(
        "auto", "What the examples are.", '"image", "audio", "text" or "auto"'
    )
    sample_rate: Annotated[int, Field(ge=100, le=768_000)] | None = _setting(
        None, "The rate of sound that is given as arrays.", "100 to 768000 samples a second"
    )
    label_column: str | Annotated[list[str], Field(min_length=1)] | None = _setting(
        None, "The table's column of labels; several are tasks on one backbone.", "a name, or a list such as a,b"
    )
    target_kind: Kind | dict[str, Kind] = _setting(
        "auto", "What a label is.", '"class", "labels" (any number of them), "number", "auto", or a mapping by column'
    )
    group_column: str | None = _setting(None, "Rows that share this column share a split.", 'a name, or "none"')
    weight_column: str | None = _setting(None, "How much a mistake on each row counts.", "a column's name")
    skip_unreadable: bool = _setting(False, "Leave out files that cannot be read.", "true or false")
    deterministic: bool = _setting(False, "A torch Dataset never varies, so it may be cached.", "true or false")
    backbone: str = _setting("auto", "The pre-trained network.", '"auto", a name, a folder, a file or a run')
    weights: str | None = _setting(None, "Weights for the named backbone.", "a file")
    pretrained: bool = _setting(True, "Start from trained weights, not random ones.", "true or false")
    depth: Count | Literal["auto", "all"] = _setting("auto", "Backbone layers kept.", 'a number, "all" or "auto"')
    pooling: Pooling | Auto = _setting(
        "auto",
        "How the last layer kept becomes a vector.",
        '"native", "mean", "grid2", "grid4", "mean+max", "mean+spectrum", "mean+ngrams" or "auto"',
    )
    size: Annotated[int, Field(ge=8, le=2048)] | Auto = _setting(
        "auto", "The side of a picture or a spectrogram, in pixels.", '8 to 2048, or "auto"'
    )
    pad_to: Annotated[int, Field(ge=0, le=30)] | Auto = _setting(
        "auto", "Whisper runs on shorter clips padded to this.", '0 to 30 seconds, or "auto"'
    )
    head: Literal["linear", "kernel", "auto"] = _setting("auto", "The kind of head.", '"linear", "kernel" or "auto"')
    regularization: Positive | Auto = _setting("auto", "The head's ridge penalty.", 'a number above 0, or "auto"')
    views: Annotated[int, Field(ge=0, le=256)] | Literal["auto", "fresh"] = _setting(
        "auto", "Augmented copies of each example.", '0 to 256, "fresh" (new every epoch) or "auto"'
    )
    augment: str | list[str] | dict[str, Strength] = _setting(
        "auto",
        "The changes that make a view.",
        'names, a mapping to strengths up to 10 such as {rotation: 2}, "none" or "auto"',
    )
    augment_only: list[str] | dict[str, str | list[str]] | None = _setting(
        None, "The examples that are augmented.", "classes such as 3,5, or a slice such as {scanner: phone}"
    )
    mirror: list[str] | None = _setting(
        None, "The classes whose views may be mirrored.", 'classes such as A,H, or "all"'
    )
    noise: str | None = _setting(None, "Recordings to mix under the views of clips.", "a folder")
    snr: tuple[Decibels, Decibels] = _setting(
        (0, 20), "How far a clip stands above that noise.", "decibels, such as 0,20"
    )
    synthetic: Annotated[int, Field(ge=0, le=1_000_000)] = _setting(
        0, "Examples of each character drawn from fonts, for training only.", "a number; 0 is none, or 400 for fonts:"
    )
    style: Literal["handwriting", "photo"] = _setting("handwriting", "How they are drawn.", '"handwriting" or "photo"')
    fonts: str | None = _setting(None, "The fonts to draw from, in place of those installed.", "a folder")
    class_weights: ClassWeights = _setting(
        "auto", "How much each class counts.", '"none", "balanced", a mapping such as {cat: 2}, or "auto"'
    )
    tune_last: Count | Literal["auto", "all"] = _setting(
        "auto", "Layers that train, the head included.", 'a number from 1, "all" or "auto"'
    )
    epochs: Annotated[int, Field(ge=0)] | Auto = _setting("auto", "Passes of gradient steps.", 'a number or "auto"')
    batch_size: Count | Auto = _setting("auto", "Examples per gradient step.", 'a number from 1, or "auto"')
    learning_rate: Positive = _setting(3e-3, "The head's peak learning rate.", "a number above 0")
    layer_decay: Fraction = _setting(0.9, "Each layer's learning rate over the next one's.", "0 to 1")
    weight_decay: Annotated[float, Field(ge=0, allow_inf_nan=False)] = _setting(
        0.05, "AdamW's weight decay.", "a number from 0"
    )
    unfreeze_every: Annotated[int, Field(ge=0)] = _setting(
        0, "Epochs between unfreezing one layer and the next.", "a number; 0 unfreezes all at once"
    )
    effort: Literal["quick", "standard", "thorough"] = _setting(
        "standard", "How much the automatic choices may try.", '"quick", "standard" or "thorough"'
    )
    metric: Metric = _setting(
        "auto",
        "What the automatic choices aim at.",
        '"log_loss", "accuracy", "error", "balanced_accuracy", "macro_f1", "weighted_error", "mean_absolute_error" '
        'or "auto"',
    )
    baseline_error: Error | dict[str, Error] | None = _setting(
        None,
        "The error of people or a rival, or a guess.",
        "a fraction, 0 to 1; for a number, the mean absolute error; or a mapping by column",
    )
    positive_class: str | None = _setting(None, "The class to detect; of two, the rarer.", "a class's name")
    threshold: Fraction | Literal["best_f1"] | None = _setting(
        None, "The probability from which that class is predicted.", '0 to 1, or "best_f1"'
    )
    min_recall: Fraction | None = _setting(None, "Choose the threshold to keep this recall.", "a fraction, 0 to 1")
    min_precision: Fraction | None = _setting(
        None, "Choose the threshold to keep this precision.", "a fraction, 0 to 1"
    )
    target_error: Fraction | None = _setting(None, "Abstain enough to answer at this error.", "a fraction, 0 to 1")
    coverage: Annotated[float, Field(gt=0, lt=1)] = _setting(
        0.9, "How often the range around a predicted number holds the truth.", "a fraction between 0 and 1"
    )
    audit_by: list[str] | None = _setting(
        None, "The columns whose groups `evaluate` compares.", "names such as sex,site"
    )
    max_gap: Fraction | dict[Literal["error", "precision", "recall"], Error] | None = _setting(
        None,
        "`evaluate` fails if two of those groups differ by more.",
        "a fraction, for the error; or a mapping such as {error: 0.05, recall: 0.1}",
    )
    seed: Annotated[int, Field(ge=0, lt=2**32)] = _setting(0, "Repeats every random draw.", "0 to 4294967295")
    device: str = _setting("auto", "Where to compute.", '"auto", "cpu", "cuda", "cuda:1" or "mps"')
    devices: Count | Auto = _setting(
        "auto",
        "Processes on each machine, each with a GPU if there are any.",
        'a number, or "auto": those of torchrun or srun, else 1',
    )
    precision: Precision = _setting("auto", "The arithmetic of training.", '"auto", "float32" or "bfloat16"')
    out: str | None = _setting(None, "The run's folder; by default a numbered one under runs/.", "a folder")
    gpus: Annotated[str, Field(pattern=r"^([\w.-]+:)?\d+$")] | None = _setting(
        None, "For `submit`: GPUs on each node.", "a number, or a type and a number such as h100:2"
    )
    nodes: Count = _setting(1, "For `submit`: nodes for each fit.", "a number from 1")
    cpus: Count | None = _setting(None, "For `submit`: cores for each process.", "a number from 1")
    memory: Annotated[str, Field(pattern=r"^\d+[KMGTkmgt]?[Bb]?$")] | None = _setting(
        None, "For `submit`: memory on each node.", "an amount such as 16G"
    )
    time: Annotated[str, Field(pattern=r"^(\d+-)?\d+(:\d+){0,2}$")] | None = _setting(
        None, "For `submit`: a job's time limit.", "minutes, 2:00:00 or 1-12, as in Slurm"
    )
    partition: SlurmName | None = _setting(None, "For `submit`: the partition.", "a name")
    account: SlurmName | None = _setting(None, "For `submit`: the account to charge.", "a name")

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**{name: _plain(name, value) for name, value in settings.items()})
        except pydantic.ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise TransferkitError(_complaint(name, settings[name])) from None

    @classmethod
    def read(cls, file: str | os.PathLike[str]) -> "Recipe":
        """Read a YAML file. A location in it is looked for beside the file, then in the working folder."""
        path = _find(Path(file).expanduser())
        settings = _parse(read_text(path, MOST_BYTES), str(path))
        if not isinstance(settings, dict):
            raise TransferkitError(f"{path} is not a recipe. Write one setting per line, such as `data: scans`.")
        names = [column_key(name) for name in settings]
        if len(set(names)) < len(names):
            raise TransferkitError(f"In {path}, {max(names, key=names.count)!r} is given twice. Keep one.")
        settings = {column_key(name): value for name, value in settings.items() if value not in ("", "~", "null")}

        def found(place: Path) -> Path:
            # A recipe written on Windows separates with backslashes.
            plain = Path(str(place).replace("\\", "/")).expanduser()
            others = [path.parent / plain, plain] if plain != place else []
            return next(filter(os.path.exists, [path.parent / place, *others]), path.parent / place)

        return cls(**settings).relocated(found)

    @property
    def locations(self) -> list[str]:
        """Whatever the settings name that may be a file or a folder."""
        listed = [place for name in LOCATION_LISTS for place in getattr(self, name) or ()]
        return [place for name in LOCATIONS if (place := getattr(self, name))] + listed

    def relocated(self, move: Callable[[Path], Path]) -> "Recipe":
        """With each location moved, where there is something at the new place."""

        def moved(place: str) -> str:
            new = move(Path(place).expanduser())
            return str(new) if place != "auto" and os.path.exists(new) else place

        single = {name: moved(place) for name in LOCATIONS if (place := getattr(self, name))}
        lists = {name: [*map(moved, places)] for name in LOCATION_LISTS if (places := getattr(self, name))}
        return self.replace(**single, **lists)

    @property
    def needs_steps(self) -> bool:
        """Whether a setting asks for gradient steps, which are then kept whatever held-out loss says."""
        return self.tune_last not in ("auto", 1) or self.epochs not in ("auto", 0) or self.views == "fresh"

    @property
    def is_augmented(self) -> bool:
        """Whether a setting asks for augmentation, which is then kept whatever held-out loss says."""
        return self.augment not in ("auto", "none") or bool(self.noise or self.mirror or self.augment_only)

    @property
    def aim(self) -> str:
        """The metric, with "auto" resolved."""
        return self.metric if self.metric != "auto" else "weighted_error" if self.weight_column else "log_loss"

    @property
    def label_columns(self) -> list[str]:
        named = [self.label_column] if isinstance(self.label_column, str) else self.label_column or []
        return list(dict.fromkeys(named))

    def kinds_of(self, targets: Collection[str]) -> dict[str, str]:
        return {name: kind or "auto" for name, kind in by_target("target_kind", self.target_kind, targets).items()}

    @property
    def threshold_rules(self) -> list[str]:
        return [name for name in THRESHOLD_RULES if getattr(self, name) is not None]

    def check_together(self) -> None:
        """Refuse settings that contradict each other."""
        if len(self.threshold_rules) > 1:
            raise TransferkitError(f"{' and '.join(self.threshold_rules)} each decide the threshold. Give one.")
        if self.aim == "weighted_error" and not (
            self.weight_column or isinstance(self.class_weights, dict) or self.class_weights == "balanced"
        ):
            raise TransferkitError(
                'metric="weighted_error" needs weights. Set weight_column, or class_weights such as {defect: 10}.'
            )
        if self.is_augmented and self.views == 0:
            raise TransferkitError('Augmentation makes views, and views=0. Give a number of them, or "fresh".')
        if self.max_gap is not None and not self.audit_by:
            raise TransferkitError("max_gap is between groups. Set audit_by to the columns that name them.")
        if (self.fonts or self.style == "photo") and not (self.synthetic or str(self.data).startswith(FONTS)):
            raise TransferkitError("fonts and style say how characters are drawn. Set synthetic to how many.")
        if self.snr[0] > self.snr[1]:
            raise TransferkitError("snr runs from high to low. Give the lower number of decibels first.")
        if self.snr != Recipe.model_fields["snr"].default and not self.noise:
            raise TransferkitError("snr is the level of a clip above noise. Give a folder of recordings as noise.")
        if self.needs_steps and self.head == "kernel":
            raise TransferkitError(
                'head="kernel" is solved directly, and takes no gradient steps. '
                'Use head="linear", or leave tune_last, epochs and views at "auto".'
            )
        if self.needs_steps and self.epochs == 0:
            raise TransferkitError('epochs=0 leaves no steps for tuned layers or fresh views. Use epochs="auto".')

    def replace(self, **settings: Any) -> "Recipe":
        return Recipe(**{**self.to_dict(), **settings})

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump()

    def to_arguments(self, exclude: Collection[str] = ()) -> list[str]:
        """The words after `transferkit fit` that give these settings."""
        words = [f"./{self.data}" if self.data.startswith("-") else self.data] if self.data else []
        for name, value in self.model_dump(exclude_defaults=True, exclude={"data", *exclude}).items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
                continue
            if isinstance(value, list | tuple):
                is_plain = len(value) > 1 and all(re.fullmatch(r"[\w./-]+", str(each)) for each in value)
                value = ",".join(map(str, value)) if is_plain else [*map(str, value)]
            words += [
                f"--{flag}",
                json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value),
            ]
        return words

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json", exclude_none=True), sort_keys=False, allow_unicode=True)


def by_target(setting: str, value: Any, targets: Collection[str]) -> dict[str, Any]:
    """One value serves every target; a mapping gives None to those that it leaves out."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(targets, value)
    if strange := [name for name in value if name not in targets]:
        raise TransferkitError(f"{setting} names {some(strange)}, but the targets are {some(targets, 12)}.")
    return {name: value.get(name) for name in targets}


def allowed_values(name: str) -> str:
    return str(cast(dict[str, str], Recipe.model_fields[name].json_schema_extra)["values"])


def mapping_or_text(value: Any, origin: str = "The mapping") -> Any:
    """On the command line, a mapping is written as in YAML."""
    return _parse(value, origin) if isinstance(value, str) and value.startswith("{") else value


def _plain(name: str, value: Any) -> Any:
    value = _structured(name, value)
    if isinstance(value, str):
        return value.lower() if name in _KEYWORD_SETTINGS or value.lower() in _KEYWORDS.get(name, ()) else value
    if name == "target_kind" and isinstance(value, dict):
        return {column: _plain(name, kind) for column, kind in value.items()}
    if name == "augment" and isinstance(value, dict):
        return {str(change).lower(): strength for change, strength in value.items()}
    if name == "augment" and isinstance(value, list):
        return [change.lower() if isinstance(change, str) else change for change in value]
    return value


def _structured(name: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name in (*LOCATION_LISTS, *_LIST_SETTINGS, "label_column", "augment") and str(value).startswith('["'):
        return _parse(value, name) if isinstance(value, str) else value
    if name in LOCATION_LISTS and isinstance(value, str | list | tuple):
        listed = ([value] if os.path.exists(value) else re.split(", *", value)) if isinstance(value, str) else value
        return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed]
    if name == "positive_class":
        return class_name(value)
    if name in _MAPPING_SETTINGS and str(value).startswith("{"):
        return mapping_or_text(value, name)
    is_list = name in _LIST_SETTINGS or (name in ("label_column", "augment") and "," in str(value))
    if is_list and isinstance(value, str | int):
        return [part.strip() for part in str(value).strip("[]").split(",") if part.strip()]
    return value


def _complaint(name: str, value: Any) -> str:
    if name in Recipe.model_fields:
        return f"{name}={json.dumps(value, default=repr)[:80]} is not allowed. Use {allowed_values(name)}."
    close = difflib.get_close_matches(name, Recipe.model_fields, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`transferkit fit --help` lists the settings."
    return f"There is no setting {name!r}. {advice}"


def _find(path: Path) -> Path:
    package = Path(__file__).parent
    # A wheel holds the recipes inside the package, and a checkout beside it.
    shipped = {file.name: file for home in (package.parent, package) for file in sorted(home.glob("recipes/*.yaml"))}
    if path.is_file():
        return path
    if path.parent in (Path(), Path("recipes")) and path.name in shipped:
        return shipped[path.name]
    raise TransferkitError(f"There is no recipe {path}. The recipes that come with transferkit: {', '.join(shipped)}.")


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that classes called 007 or no keep their names."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            names = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"{max(names, key=names.count)!r} is given twice")
        return mapping


def _parse(text: str, origin: str) -> Any:
    try:
        nesting = 0
        for event in yaml.parse(text, _Loader):
            nesting += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if nesting > MOST_NESTING or isinstance(event, yaml.AliasEvent):
                raise TransferkitError(f"{origin} uses an alias or nests past the limit of {MOST_NESTING} levels.")
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TransferkitError(f"{origin}, line {line}, is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise TransferkitError(f"{origin} is not valid YAML: {first_line(error)}.") from None
