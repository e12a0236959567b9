"""Labelled data for a `lightning.Trainer`."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

import lightning
import numpy as np
from torch.utils.data import DataLoader

from transferkit.data import splits
from transferkit.data.augmentation import Augmentation
from transferkit.data.contents import Step
from transferkit.data.labelled import Labelled
from transferkit.data.memory import label_setting
from transferkit.errors import TransferkitError, collect_notes
from transferkit.models import loading
from transferkit.models.backbone import Backbone
from transferkit.models.devices import Compute
from transferkit.recipe import Recipe
from transferkit.split_names import DEV, TEST, TRAIN, TRAIN_DEV
from transferkit.targets import folded
from transferkit.training import team
from transferkit.training.features import Extractor, Views
from transferkit.training.feed import Feed, choose_batch_size
from transferkit.training.module import TransferModel


class DataModule(lightning.LightningDataModule):
    """Reads, checks and splits `data`, and gives batches of (inputs, labels) for `backbone`.

    Under a Trainer with a `tk.TransferModel`, the frozen layers' cached output takes the place of the inputs.
    With no dev split, `dev_fraction` of the data is held out: by default a fifth, or less of a large set.
    With one, a tenth is held out as train-dev, unless `dev_fraction` is 0.
    The other keywords mean what they do in a `tk.Recipe`.
    """

    def __init__(
        self,
        data: Any,
        backbone: Any,
        *,
        dev: Any = None,
        test: Any = None,
        dev_fraction: float | None = None,
        batch_size: int | str = "auto",
        views: int | str = 0,
        augment: Any = "auto",
        augment_only: Any = None,
        mirror: Any = None,
        noise: str | os.PathLike[str] | None = None,
        snr: tuple[float, float] = Recipe().snr,
        label_column: str | Sequence[str] | None = None,
        target_kind: str | Mapping[str, str] = "auto",
        sample_rate: int | None = None,
        preprocess: Step | None = None,
        group_column: str | None = None,
        skip_unreadable: bool = False,
        deterministic: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if dev_fraction is not None and not 0 <= dev_fraction < 1:
            raise TransferkitError(f"dev_fraction={dev_fraction!r} is not allowed. Use a fraction from 0 to under 1.")
        if views == "auto":
            raise TransferkitError('views="auto" needs a search, which tk.fit does. Here use a number or "fresh".')
        locations = {"data": data, "dev": dev, "test": test}
        self.settings = Recipe(
            **{name: source for name, source in locations.items() if isinstance(source, str | os.PathLike)},
            batch_size=batch_size,
            views=views,
            augment=augment,
            augment_only=augment_only,
            mirror=mirror,
            noise=noise,
            snr=snr,
            label_column=label_setting(label_column, data),
            target_kind=target_kind,
            sample_rate=sample_rate,
            group_column=group_column,
            skip_unreadable=skip_unreadable,
            deterministic=deterministic,
            seed=seed,
        )
        self.settings.check_together()
        self.backbone = backbone if isinstance(backbone, Backbone) else loading.backbone(backbone)
        with collect_notes() as self.notes:
            if isinstance(data, Labelled):
                self.labelled = data
            else:
                self.labelled = Labelled(self.settings, data, dev, test, step=preprocess, accept=self._accept)
                self.labelled.mark_seen(self.backbone.tuned_on)
            self.augmentation = Augmentation.of(self.settings, self.labelled)
        self.backbone.expect(self.labelled.extents)
        if dev_fraction != 0 and self.labelled.wants_train_dev:
            self.labelled.hold_out(TRAIN_DEV, self._usual_share(0.1), most_share=1 / 4)
        if dev_fraction is None:
            dev_fraction = self._usual_share(0.2)
        self.labelled.hold_out(DEV, dev_fraction)
        self.targets = self.labelled.targets
        self.classes = folded({name: target.names for name, target in self.targets.items()})
        self.batch_size = choose_batch_size(self.settings.batch_size, len(self.labelled.rows(TRAIN)))
        self.pieces = 1
        """Into how many each batch is divided, for a Trainer that accumulates their gradients."""
        self._feeds: dict[str, Feed] = {}
        self._training: Any = None
        self._resumed: dict[str, Any] = {}

    def setup(self, stage: str) -> None:
        # The model, its weights or its device may be other than in the last call.
        self._feeds = {}

    def teardown(self, stage: str) -> None:
        self._feeds, self._training, self._resumed = {}, None, {}

    def state_dict(self) -> dict[str, Any]:
        """Lightning forgets a loader's own state once a model has asked how many steps there will be."""
        return self._training.state_dict() if self._training is not None else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed = state_dict

    def feed(self, split: str) -> Feed:
        if split not in self._feeds:
            with team.together(self._place[1] > 1):
                self._feeds[split] = self._make_feed(split)
                self._feeds[split].stored  # noqa: B018 - Now, while every process is here to take its share.
        return self._feeds[split]

    def part(self, positions: np.ndarray) -> "DataModule":
        """The same, with only the training examples at these positions."""
        other = copy.copy(self)
        other.labelled = self.labelled.divided(self.labelled.rows(TRAIN)[positions], self.labelled.rows(DEV))
        other.trainer, other._feeds = None, {}
        return other

    def train_dataloader(self) -> DataLoader[Any]:
        self._training = self._loader(TRAIN)
        if self._resumed:
            self._training.load_state_dict(self._resumed)
        self._resumed = {}
        return self._training

    def val_dataloader(self) -> Any:
        has_dev = len(self.labelled.rows(DEV))
        return self._loader(DEV) if has_dev else []

    def test_dataloader(self) -> DataLoader[Any]:
        if not len(self.labelled.rows(TEST)):
            raise TransferkitError("The data has no test split. Add a test folder, or pass test= to tk.DataModule.")
        return self._loader(TEST)

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()

    @property
    def _running(self) -> lightning.Trainer | None:
        trainer = self.trainer
        return trainer if trainer and not (trainer.state.finished or trainer.state.stopped) else None

    @property
    def _place(self) -> tuple[int, int]:
        """This process's rank, and how many there are."""
        return (trainer.global_rank, trainer.world_size) if (trainer := self._running) else (0, 1)

    def _loader(self, split: str) -> DataLoader[Any]:
        return self.feed(split).loader(self.batch_size, split == TRAIN, *self._place, self.pieces)

    def _accept(self, labelled: Labelled) -> None:
        loading.check_input(self.backbone.architecture, labelled.contents.kind)

    def _usual_share(self, largest: float) -> float:
        return splits.held_out_share(len(self.labelled.rows(TRAIN)), self.labelled.outputs, largest)

    def _make_feed(self, split: str) -> Feed:
        labelled, rows = self.labelled, self.labelled.rows(split)
        # A user's tensors are used as they come.
        views = self.settings.views if split == TRAIN and not labelled.contents.prepared else 0
        model = self._running and self._running.lightning_module
        if not isinstance(model, TransferModel):
            extractor = Extractor(labelled.contents, Compute.choose("cpu"), self.settings.seed, self.augmentation)
            return Feed(extractor, self.backbone, 0, None, rows, labelled.encoded(rows, self.targets), views)
        loading.check_input(model.backbone.architecture, labelled.contents.kind)
        model.backbone.expect(labelled.extents)
        truths = labelled.encoded(rows, model.adopt(labelled.targets))
        extractor = Extractor(labelled.contents, model.compute, self.settings.seed, self.augmentation)
        known = next(iter(self._feeds.values()), None)
        cut = known.cut if known else model.find_cut(extractor.batch(model.backbone, Views.of(rows[:1])))
        return Feed(extractor, model.backbone, model.frozen, cut, rows, truths, views, may_reside=self.pieces == 1)
