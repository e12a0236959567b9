"""BiasVariance and LearningCurve, on a TransferModel and on a user's own module."""

import csv
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from making import TINY, noisy, trainer
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

import transferkit as tk


class Own(lightning.LightningModule):
    def __init__(self, outputs=2):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            nn.Linear(40, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, outputs)
        )

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch, index):
        logits = self(batch[0])
        return nn.functional.cross_entropy(nn.functional.pad(logits, (2 - logits.shape[1], 0)), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}


def points(count, seed, shift=0.0):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(count, 40, generator=generator)
    return TensorDataset(inputs + shift, (inputs[:, :10].sum(1) > 0).long())


def error(model, dataset):
    inputs, labels = dataset.tensors
    return (model.eval()(inputs).argmax(1) != labels).double().mean().item()


class Jitter:
    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)

    def __call__(self, inputs):
        return inputs + torch.randn(inputs.shape, generator=self.generator) + 0.1 * torch.randn(inputs.shape)


class Transformed(Dataset):
    def __init__(self, source, transform):
        self.source, self.transform = source, transform

    def __len__(self):
        return len(self.source)

    def __getitem__(self, row):
        inputs, label = self.source[row]
        return self.transform(inputs), label


def transfer(tune_last, **options):
    torch.manual_seed(0)
    backbone = tk.backbone("test_resnet", pretrained=False, size=32, depth=3, pooling="grid2")
    data = tk.DataModule(noisy((60, 60), 0), backbone, **options)
    return tk.TransferModel(backbone, data.targets, tune_last), data


def same_weights(first, second):
    return all(
        one.equal(other) for one, other in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


def test_an_own_module_with_random_loaders_trains_as_it_would_alone():
    def fit(*callbacks):
        model, generator = Own(), torch.Generator().manual_seed(1)
        sampler = SubsetRandomSampler(range(200), generator)
        train = DataLoader(Transformed(points(300, 0), Jitter()), 32, sampler=sampler, generator=generator)
        dev = DataLoader(Transformed(points(100, 1), nn.Identity()), 32, generator=generator)
        trainer(3, callbacks=list(callbacks)).fit(model, train, dev)
        return model, torch.rand(1)

    gaps, sizes = tk.BiasVariance(), tk.LearningCurve(3, 2)
    (watched, next_number), (alone, expected) = fit(gaps, sizes), fit()
    assert same_weights(watched, alone)
    assert next_number == expected
    plain = {"train": error(alone, TensorDataset(*points(300, 0)[:200])), "dev": error(alone, points(100, 1))}
    assert gaps.history[-1].errors == pytest.approx(plain)
    assert (sizes.curve.points[-1].size, sizes.curve.points[-1].dev_error) == (200, pytest.approx(plain["dev"]))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_workers_start_as_the_users_own_do():
    """Only a fork can take a lambda along."""
    forking = {"batch_size": 32, "num_workers": 1, "multiprocessing_context": "fork"}
    train, dev = (DataLoader(Transformed(points(100, seed), lambda inputs: inputs), **forking) for seed in (0, 1))
    trainer(1, callbacks=[gaps := tk.BiasVariance(), sizes := tk.LearningCurve(2, 1)]).fit(model := Own(), train, dev)
    assert gaps.history[-1].errors["train"] == pytest.approx(error(model, points(100, 0)))
    assert len(sizes.curve.points) == 2


@pytest.mark.parametrize("tune_last", [1, 2, "all"])
def test_a_transfer_model_trains_as_it_would_alone_and_everything_is_logged(tune_last):
    gaps, sizes = tk.BiasVariance(baseline_error=0.01), tk.LearningCurve(3, 2)
    (watched, data), (alone, same_data) = (transfer(tune_last, dev=noisy((30, 30), 1), views=1) for _ in range(2))
    trainer(3, callbacks=[gaps, sizes], logger=CSVLogger("logs")).fit(watched, data)
    trainer(3).fit(alone, same_data)
    assert same_weights(watched, alone)
    assert list(gaps.history[-1].errors) == ["baseline", "train", "train_dev", "dev"]
    folder = Path("logs/lightning_logs/version_0")
    rows = list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))
    logged = {name: [float(row[name]) for row in rows if row[name]] for name in rows[0]}
    assert logged["error/dev"] == pytest.approx([1 - each for each in logged["val_accuracy"]], abs=1e-6)
    assert logged["gap/variance"] == pytest.approx([each.gaps["variance"] for each in gaps.history], abs=1e-6)
    assert logged["curve/size"] == [point.size for point in sizes.curve.points]
    assert {"bias_variance.png", "learning_curve.png"} <= {path.name for path in folder.iterdir()}
    run = tk.save_run(watched, data, "run")
    assert list(run.diagnose().errors) == ["train", "train_dev", "dev"]
    assert run.learning_curve(2, 1).points[-1].size == sizes.curve.points[-1].size


@pytest.mark.parametrize(
    ("count", "shift", "epochs", "verdict"),
    [(64, 0, 15, "variance"), (2_000, 0.5, 3, "data_mismatch"), (2_000, 0, 3, "on_target")],
)
def test_planted_faults(count, shift, epochs, verdict):
    gaps = tk.BiasVariance(0.06, train_dev=DataLoader(points(500, 2), 500))
    loaders = DataLoader(points(count, 0), 64), DataLoader(points(500, 1, shift), 500)
    trainer(epochs, callbacks=[gaps]).fit(Own(outputs=1), *loaders)
    assert (len(gaps.history), gaps.history[-1].verdict) == (epochs, verdict)
    assert gaps.history[-1].counts["train"] == min(count, 1_000)


@pytest.mark.parametrize("saving", [{"every_n_epochs": 1}, {"save_on_train_epoch_end": False}])
def test_both_survive_a_resume(saving):
    def fit(path=None):
        callbacks = [tk.BiasVariance(), tk.LearningCurve(2, 1)]
        checkpoints = ModelCheckpoint("saved", "{epoch}", save_top_k=-1, **saving)
        trainer(4, callbacks=[*callbacks, checkpoints], enable_checkpointing=True).fit(*transfer(2), ckpt_path=path)
        return callbacks

    (gaps, sizes), (resumed_gaps, resumed_sizes) = fit(), fit("saved/epoch=1.ckpt")
    assert resumed_gaps.epochs == [0, 1, 2, 3]
    assert resumed_gaps.history == gaps.history
    assert resumed_sizes.curve.to_dict() == sizes.curve.to_dict()


def test_each_point_starts_from_the_untrained_weights():
    sizes = tk.LearningCurve([0.02, 0.1, 1], 2)
    trainer(4, callbacks=[sizes]).fit(Own(), DataLoader(points(1_000, 0), 64), DataLoader(points(500, 1), 500))
    smallest, middle, whole = (point.dev_error for point in sizes.curve.points)
    assert smallest > middle > whole
    assert smallest > 0.3


def test_the_trunk_runs_no_more_for_the_callbacks():
    def passes(*callbacks):
        model, data = transfer(2)
        seen = []
        stem = model.backbone.body.get_submodule(model.backbone.layers[0].modules[0])
        stem.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
        trainer(2, callbacks=list(callbacks)).fit(model, data)
        return sum(count for count in seen if count > 3)

    assert passes() >= 120
    assert passes(tk.BiasVariance(), tk.LearningCurve(3, 2)) == 0


def test_a_data_modules_hooks_apply_as_in_validation():
    class Scaled(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(points(500, 0, 50), 50)

        def val_dataloader(self):
            return DataLoader(points(200, 1, 50), 50)

        def on_after_batch_transfer(self, batch, index):
            return batch[0] - 50 + 0.5 * self.trainer.training * torch.randn(batch[0].shape), batch[1]

    model, gaps, sizes = Own(), tk.BiasVariance(), tk.LearningCurve([0.5, 1], 1)
    trainer(4, callbacks=[gaps, sizes]).fit(model, Scaled())
    assert gaps.history[-1].errors["train"] == pytest.approx(error(model, points(500, 0)))
    assert sizes.curve.points[0].dev_error < 0.3


def test_a_stream_has_a_ladder_and_is_refused_a_curve_at_the_start():
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(*points(200, 0).tensors, strict=True)

    model, gaps, loaders = Own(), tk.BiasVariance(sample=100), (DataLoader(Stream(), 50), DataLoader(Stream(), 50))
    trainer(2, callbacks=[gaps]).fit(model, *loaders)
    assert gaps.history[-1].errors["train"] == pytest.approx(error(model, TensorDataset(*points(200, 0)[:100])))
    refused = trainer(2, callbacks=[tk.LearningCurve()])
    with pytest.raises(tk.TransferkitError, match="stream"):
        refused.fit(Own(), *loaders)
    assert refused.global_step == 0


def test_augmentation_that_cannot_be_removed_is_named():
    train = DataLoader(Transformed(points(64, 0), Jitter()), 32)
    with pytest.warns(tk.DataWarning, match="train="):
        trainer(1, callbacks=[tk.BiasVariance()]).fit(Own(), train, DataLoader(points(64, 1), 32))


def test_both_follow_a_fit():
    gaps, sizes = tk.BiasVariance(), tk.LearningCurve(2, 1)
    settings = {**TINY, "tune_last": 2, "epochs": 2, "depth": 3}
    run = tk.fit(noisy((50, 50), 0), dev=noisy((20, 20), 1), callbacks=[gaps, sizes], **settings)
    assert gaps.history[-1].errors["train_dev"] == pytest.approx(run.diagnose().errors["train_dev"])
    assert np.isfinite([point.dev_error for point in sizes.curve.points]).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("tune_last", [1, 2])
def test_on_cuda(tune_last):
    gaps, sizes = tk.BiasVariance(), tk.LearningCurve(3, 1)
    fitted = trainer(2, callbacks=[gaps, sizes], accelerator="cuda", devices=1)
    fitted.fit(*transfer(tune_last))
    assert gaps.history[-1].errors["dev"] == pytest.approx(1 - float(fitted.callback_metrics["val_accuracy"]), abs=0.05)
    assert len(sizes.curve.points) == 3


def test_copies_have_what_an_own_module_counts_on():
    class Chatty(Own):
        def on_train_epoch_end(self):
            self.logger.experiment.log_metrics({"best": self.trainer.callback_metrics["val_loss"]})

    sizes = tk.LearningCurve(2, 1)
    loaders = DataLoader(points(200, 0), 50), DataLoader(points(100, 1), 50)
    trainer(2, callbacks=[sizes], logger=CSVLogger("logs")).fit(Chatty(), *loaders)
    assert len(sizes.curve.points) == 2


def test_a_copy_that_fails_does_not_fail_the_training():
    class Fussy(Own):
        def on_train_start(self):
            assert len(self.trainer.train_dataloader) == 4

    sizes = tk.LearningCurve(2, 1)
    with pytest.warns(tk.DataWarning, match="AssertionError"):
        trainer(1, callbacks=[sizes]).fit(Fussy(), DataLoader(points(200, 0), 50), DataLoader(points(100, 1), 50))
    assert sizes.curve is None


def test_small_subsets_are_not_starved_of_steps_and_late_validation_is_found():
    class Slow(Own):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.03)

    gaps, sizes = tk.BiasVariance(), tk.LearningCurve([0.05, 1], 1)
    fitted = trainer(2, callbacks=[gaps, sizes], check_val_every_n_epoch=2, num_sanity_val_steps=0)
    fitted.fit(Slow(), DataLoader(points(1_000, 0), 50), DataLoader(points(100, 1), 50))
    assert "dev" in gaps.history[0].errors
    assert sizes.curve.points[0].train_error <= sizes.curve.points[1].train_error
