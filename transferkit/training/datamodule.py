"""Labelled data for a `lightning.Trainer`."""

import copy
import os
from typing import Any

import lightning
import numpy as np
from torch.utils.data import DataLoader

from transferkit.data import splits
from transferkit.data.labelled import Labelled
from transferkit.errors import TransferkitError, collect_notes
from transferkit.models import loading
from transferkit.models.backbone import Backbone
from transferkit.models.devices import Compute
from transferkit.recipe import Recipe
from transferkit.split_names import DEV, TEST, TRAIN, TRAIN_DEV
from transferkit.training.features import Extractor, Views
from transferkit.training.feed import Feed, choose_batch_size
from transferkit.training.module import TransferModel


class DataModule(lightning.LightningDataModule):
    """Reads, checks and splits `data`, and gives batches of (normalised images, class numbers) for `backbone`.

    Under a Trainer with a `tk.TransferModel`, the frozen layers' cached output takes the place of the images.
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
        label_column: str | None = None,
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
            label_column=label_column,
            group_column=group_column,
            skip_unreadable=skip_unreadable,
            deterministic=deterministic,
            seed=seed,
        )
        self.backbone = backbone if isinstance(backbone, Backbone) else loading.backbone(backbone)
        with collect_notes() as self.notes:
            self.labelled = data if isinstance(data, Labelled) else Labelled(self.settings, data, dev, test)
            if self.labelled is not data:
                self.labelled.mark_seen(self.backbone.tuned_on)
        if dev_fraction != 0 and self.labelled.wants_train_dev:
            self.labelled.hold_out(TRAIN_DEV, self._usual_share(0.1), most_share=1 / 4)
        if dev_fraction is None:
            dev_fraction = self._usual_share(0.2)
        self.labelled.hold_out(DEV, dev_fraction)
        self.targets, self.classes = self.labelled.targets, self.labelled.classes.names
        self.batch_size = choose_batch_size(self.settings.batch_size, len(self.labelled.rows(TRAIN)))
        self._feeds: dict[str, Feed] = {}

    def setup(self, stage: str) -> None:
        # The model, its weights or its device may be other than in the last call.
        self._feeds = {}

    def teardown(self, stage: str) -> None:
        self._feeds = {}

    def feed(self, split: str) -> Feed:
        if split not in self._feeds:
            self._feeds[split] = self._make_feed(split)
        return self._feeds[split]

    def part(self, positions: np.ndarray) -> "DataModule":
        """The same, with only the training examples at these positions."""
        other = copy.copy(self)
        other.labelled = self.labelled.divided(self.labelled.rows(TRAIN)[positions], self.labelled.rows(DEV))
        other.trainer, other._feeds = None, {}
        return other

    def train_dataloader(self) -> DataLoader[Any]:
        return self.feed(TRAIN).loader(self.batch_size, training=True)

    def val_dataloader(self) -> Any:
        has_dev = len(self.labelled.rows(DEV))
        return self.feed(DEV).loader(self.batch_size, training=False) if has_dev else []

    def test_dataloader(self) -> DataLoader[Any]:
        if not len(self.labelled.rows(TEST)):
            raise TransferkitError("The data has no test split. Add a test folder, or pass test= to tk.DataModule.")
        return self.feed(TEST).loader(self.batch_size, training=False)

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()

    def _usual_share(self, largest: float) -> float:
        return splits.held_out_share(len(self.labelled.rows(TRAIN)), len(self.labelled.classes), largest)

    def _make_feed(self, split: str) -> Feed:
        labelled, rows = self.labelled, self.labelled.rows(split)
        # A user's tensors are used as they come.
        views = self.settings.views if split == TRAIN and not labelled.pictures.prepared else 0
        running = self.trainer is not None and not (self.trainer.state.finished or self.trainer.state.stopped)
        model = self.trainer.lightning_module if self.trainer and running else None
        if not isinstance(model, TransferModel):
            extractor = Extractor(labelled.pictures, Compute.choose("cpu"), self.settings.seed)
            return Feed(extractor, self.backbone, None, rows, labelled.labels[rows], views)
        labels = labelled.encoded(rows, model.adopt(labelled.classes))
        extractor = Extractor(labelled.pictures, model.compute, self.settings.seed)
        known = next(iter(self._feeds.values()), None)
        cut = known.cut if known else model.find_cut(extractor.images(model.backbone, Views.of(rows[:1])))
        return Feed(extractor, model.backbone, cut, rows, labels, views)
