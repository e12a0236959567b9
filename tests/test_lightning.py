"""TransferModel and DataModule under a plain Trainer."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from making import SHAPES, TINY, arrays, trainer
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler, TensorDataset

import transferkit as tk


@pytest.fixture
def backbone():
    torch.manual_seed(0)
    return tk.backbone("test_resnet", pretrained=False, size=32, depth=4, pooling="grid2")


def watch_stem(model):
    """The batches that reach the first convolution."""
    seen = []
    stem = model.backbone.body.get_submodule(model.backbone.layers[0].modules[0])
    stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    return seen


def tensors(per_class):
    pictures, labels = arrays(per_class)
    return torch.tensor(pictures).permute(0, 3, 1, 2) / 127.5 - 1, torch.tensor([SHAPES.index(each) for each in labels])


class Noisy(Dataset):
    def __init__(self, per_class):
        self.images, self.labels = tensors(per_class)
        self.draws = 0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        self.draws += 1
        return {"pixel_values": self.images[row] + 0.01 * torch.randn(3, 32, 32), "labels": self.labels[row]}


@pytest.mark.parametrize("tune_last", [1, 2, "all"])
def test_from_a_script_to_a_run(backbone, shapes, tune_last):
    data = tk.DataModule(shapes, backbone, batch_size=8)
    model = tk.TransferModel(backbone, data.targets, tune_last=tune_last)
    checkpoint = ModelCheckpoint("checkpoints", monitor="val_loss")
    fitted = trainer(8, logger=CSVLogger("logs"), callbacks=[checkpoint], enable_checkpointing=True)
    fitted.fit(model, data)
    assert fitted.test(model, data, verbose=False)[0]["test_accuracy"] > 0.8
    assert "val_accuracy" in Path("logs/lightning_logs/version_0/metrics.csv").read_text()

    restored = tk.TransferModel.load_from_checkpoint(checkpoint.best_model_path, weights_only=True)
    assert (restored.targets, restored.tune_last) == (model.targets, model.tune_last)

    run = tk.save_run(model, data, "run")
    assert run.metrics["test"].accuracy == tk.load("run").evaluate(shapes / "test").accuracy > 0.8
    assert (run.recipe.tune_last, run.recipe.epochs, run.metrics["dev"].count) == (
        model.tune_last,
        8,
        len(data.labelled.rows("dev")),
    )


@pytest.mark.parametrize(("tune_last", "views", "passes"), [(1, 0, 1), (2, 0, 1), (2, 2, 3), (2, "fresh", 8)])
def test_the_trunk_runs_once_per_view_and_never_changes(backbone, tune_last, views, passes):
    model = tk.TransferModel(backbone, 3, tune_last)
    seen, before = watch_stem(model), model.backbone.fingerprints()
    trainer(6).fit(model, tk.DataModule(arrays(20), backbone, views=views, dev_fraction=0))
    checks = 7  # The pictures that test the cut.
    assert 60 * passes <= sum(map(len, seen)) <= 60 * passes + checks
    assert [old == new for old, new in zip(before, model.backbone.fingerprints(), strict=True)] == [True] * (
        6 - tune_last
    ) + [False] * (tune_last - 1)


def test_gradual_unfreezing_and_lower_rates_for_earlier_layers(backbone):
    model = tk.TransferModel(
        backbone.eval(), 3, 3, unfreeze_every=1, learning_rate=0.001, layer_decay=0.5, weight_decay=0.2
    )
    states = []

    def look(*_):
        layers = model.backbone.layers
        training = [model.backbone.body.get_submodule(layer.modules[0]).training for layer in layers]
        assert training == [model.backbone.parameters_of(layer)[0].requires_grad for layer in layers]
        states.append(sum(training))

    fitted = trainer(4, callbacks=[LambdaCallback(on_train_batch_end=look)])
    fitted.fit(model, tk.DataModule(arrays(8), backbone))
    assert states == [0, 1, 2, 2]
    decayed = [group for group in fitted.optimizers[0].param_groups if group["weight_decay"] == 0.2]
    assert [group["initial_lr"] for group in decayed] == [0.00025, 0.0005, 0.001]


def test_resuming_after_an_epoch_gives_the_weights_of_an_unbroken_run(backbone):
    def fit(checkpoint=None):
        model = tk.TransferModel(backbone, 3, 3, unfreeze_every=1)
        saver = ModelCheckpoint("checkpoints", "{epoch}", save_top_k=-1)
        data = tk.DataModule(arrays(10), backbone, batch_size=8, views=2)
        trainer(4, callbacks=[saver], enable_checkpointing=True).fit(model, data, ckpt_path=checkpoint)
        return model.state_dict()

    torch.testing.assert_close(fit(), fit("checkpoints/epoch=1.ckpt"), atol=0, rtol=0)


@pytest.mark.parametrize("count", [10, 65])
def test_awkward_batch_sizes_train_and_evaluation_drops_nothing(count):
    backbone = tk.backbone("test_resnet", pretrained=False, size=32)
    pictures, labels = arrays(22)
    dev = arrays(22, seed=1)
    data = tk.DataModule(
        (pictures[:count], labels[:count]), backbone, dev=(dev[0][:count], dev[1][:count]), batch_size=64
    )
    own = DataLoader(TensorDataset(*(part[:count] for part in tensors(22))), 64)
    for source, steps in ((data, 1), (own, len(own))):
        fitted = trainer(1)
        fitted.fit(tk.TransferModel(backbone, 3, 2), source)
        assert fitted.global_step == steps
    assert sum(len(labels) for _, labels in data.val_dataloader()) == count


def test_a_users_loader_is_used_as_it_comes(backbone):
    dataset = Noisy(10)
    model = tk.TransferModel(backbone, 3, "all", learning_rate=0.01, class_weights="balanced")
    seen = watch_stem(model)
    loader = DataLoader(dataset, 10)
    fitted = trainer(15)
    fitted.fit(model, loader, loader)
    assert fitted.callback_metrics["val_accuracy"] > 0.8
    torch.testing.assert_close(seen[0], dataset.images[:10], atol=0.1, rtol=0)
    assert len({float(batch.sum()) for batch in seen}) == len(seen)

    run = tk.save_run(model, loader, "run")
    assert run.evaluate(dataset).accuracy > 0.8
    with pytest.raises(tk.TransferkitError, match="your own code prepared"):
        run.predict(arrays(1)[0])


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_dataset_is_cached_only_when_declared_deterministic(backbone, deterministic):
    dataset = Noisy(10)
    data = tk.DataModule(dataset, backbone, deterministic=deterministic, dev_fraction=0)
    dataset.draws = 0
    trainer(5).fit(tk.TransferModel(backbone, data.targets, 2), data)
    assert dataset.draws == 0 if deterministic else dataset.draws >= 150


def test_fit_takes_several_draws_of_a_random_dataset_and_the_names_of_an_image_folder(shapes):
    assert tk.fit(Noisy(10), **TINY).recipe.views >= 2
    run = tk.fit(torchvision.datasets.ImageFolder(shapes / "train"), **TINY, deterministic=True)
    assert run.classes == SHAPES
    assert run.evaluate(shapes / "test").accuracy > 0.9


def test_labels_follow_the_models_order_of_names(backbone, shapes):
    data = tk.DataModule(shapes, backbone)
    model = tk.TransferModel(backbone, SHAPES[::-1])
    trainer(1).fit(model, data)
    assert tk.save_run(model, data).evaluate(shapes / "test").accuracy > 0.8
    with pytest.raises(tk.TransferkitError, match="3 classes"):
        trainer(1).fit(tk.TransferModel(backbone, 10), data)


def test_the_data_module_gives_plain_batches_to_any_other_model(backbone):
    loader = tk.DataModule(arrays(10), backbone, batch_size=8).train_dataloader()
    (images, labels), (again, _) = next(iter(loader)), next(iter(loader))
    assert (images.shape, images.dtype, labels.dtype) == ((8, 3, 32, 32), torch.float32, torch.int64)
    assert images.min() == -1
    assert not images.equal(again)


def test_balanced_class_weights(backbone):
    pictures, labels = arrays(12)
    rows = [row for row, label in enumerate(labels) if label != "ring" or row < 9]
    model = tk.TransferModel(backbone, 3, class_weights="balanced")
    trainer(1).fit(model, tk.DataModule((pictures[rows], np.array(labels)[rows]), backbone, dev_fraction=0))
    torch.testing.assert_close(model.class_weights, torch.tensor([0.75, 0.75, 3.0]))


def test_a_nan_loss_stops_before_it_spoils_the_weights(backbone):
    images, labels = tensors(4)
    images[-1] = torch.nan
    model = tk.TransferModel(backbone, 3, 2)
    with pytest.raises(tk.TransferkitError, match="NaN"):
        trainer(1).fit(model, DataLoader(TensorDataset(images, labels), 4))
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_loaders_sampler_decides_which_examples_it_holds(backbone):
    dataset = TensorDataset(*tensors(20))
    train, dev = (DataLoader(dataset, 8, sampler=SubsetRandomSampler(rows)) for rows in (range(39), range(39, 60)))
    model = tk.TransferModel(backbone, 3)
    trainer(1).fit(model, train, dev)
    metrics = tk.save_run(model, train, dev=dev).metrics
    assert (metrics["train"].count, metrics["dev"].count) == (39, 21)


def test_a_trainer_predicts_from_a_data_module_and_from_bytes_of_any_size(backbone, shapes):
    data, model = tk.DataModule(shapes, backbone), tk.TransferModel(backbone, 3)
    trainer(1).fit(model, data)
    assert torch.cat(trainer(1).predict(model, data)).shape == (30, 3)
    small = torch.tensor(arrays(4, seed=5)[0]).permute(0, 3, 1, 2)
    large = small.repeat_interleave(3, 2).repeat_interleave(3, 3)
    assert model(large).argmax(1).tolist() == model(small).argmax(1).tolist() == [0, 1, 2] * 4
