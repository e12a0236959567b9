"""What a GPU needs, as far as it can be shown without one; and the same on CUDA, where there is any."""

import contextlib

import pytest
import torch
from making import TINY, arrays, trainer, write_backbone
from torch.utils._python_dispatch import TorchDispatchMode

import transferkit as tk
from transferkit.models.devices import Compute
from transferkit.models.image import ImageBackbone
from transferkit.training.features import Extractor
from transferkit.training.feed import Feed

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
STEPS = {"size": 32, "depth": "all", "pooling": "mean", "tune_last": 3, "epochs": 2, "precision": "float32"}


def parts(tune_last, views):
    backbone = tk.backbone("test_resnet", pretrained=False, size=32)
    data = tk.DataModule(
        arrays(20), backbone, views=views, augment="scans,colour,polarity" if views else "auto", batch_size=8
    )
    return tk.TransferModel(backbone, data.targets, tune_last, class_weights="balanced"), data


class OneDevice(TorchDispatchMode):
    """Meta tensors mix with others more freely than CUDA's do."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kinds = {
            each.device.type for each in torch.utils._pytree.tree_leaves(args) if torch.is_tensor(each) and each.ndim
        }
        assert len(kinds) < 2 or "copy_" in function.name(), function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize(("tune_last", "views"), [(1, 2), (3, 2), ("all", "fresh")])
def test_a_step_stays_on_its_device_and_reads_nothing_back(monkeypatch, tune_last, views, fits):
    """A meta tensor has no values, so any look at one fails."""
    model, data = parts(tune_last, views)
    feed = data.feed("train")
    cut = model.find_cut(model.backbone.probe(1))
    stored = Feed(feed.extractor, model.backbone, model.frozen, cut, feed.rows, feed.truths, views).stored
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    monkeypatch.setattr(tk.TransferModel, "compute", Compute(torch.device("meta"), False))
    monkeypatch.setattr(Compute, "room", lambda _: 10**9 * fits)
    monkeypatch.setattr(model.to("meta"), "log", lambda *_, **__: None)
    extractor = Extractor(feed.extractor.contents, model.compute, 0, data.augmentation)
    feed = Feed(extractor, model.backbone, model.frozen, cut, feed.rows, feed.truths, views, may_reside=True)
    feed.stored = stored
    with OneDevice():
        inputs, labels = next(iter(feed.loader(8, training=True)))
        model.training_step((inputs, labels.to("meta")), 0).backward()
    assert (feed.resident is not None, model.head.weight.grad.is_meta) == (fits, True)


def test_running_out_of_memory_halves_the_batch_and_keeps_the_result(monkeypatch):
    settings = {
        **STEPS,
        "backbone": write_backbone("backbone"),
        "device": "cpu",
        "views": "fresh",
        "batch_size": 16,
        "dev": arrays(8, 1),
    }
    roomy, usual = tk.fit(*arrays(16), **settings), ImageBackbone.arrange

    def cramped(self, images):
        if len(images) > (5 if any(each.requires_grad for each in self.parameters()) and self.training else 20):
            raise torch.OutOfMemoryError
        return usual(self, images)

    monkeypatch.setattr(ImageBackbone, "arrange", cramped)
    monkeypatch.setenv("TRANSFERKIT_CACHE_GB", "0")
    with pytest.warns(tk.DataWarning, match="taken in 4 pieces"):
        run = tk.fit(*arrays(16), **settings)
    monkeypatch.undo()
    assert run.predict(arrays(3, 2)[0]).scores == pytest.approx(roomy.predict(arrays(3, 2)[0]).scores, abs=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_where_there_is_none_says_why():
    with pytest.raises(tk.TransferkitError, match=r"no GPU is visible|has no CUDA"):
        tk.fit(*arrays(2), **{**TINY, "device": "cuda"})


@CUDA
@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize(("tune_last", "views"), [(1, 2), (3, 2), ("all", "fresh")])
def test_on_cuda_no_step_waits_for_the_gpu(monkeypatch, tune_last, views, fits):
    import lightning

    def watch(trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 2 <= trainer.global_step < 5 else "default")

    monkeypatch.setattr(Compute, "room", lambda _: 10**9 * fits)
    watching = lightning.pytorch.callbacks.LambdaCallback(on_train_batch_start=watch)
    try:
        (fitted := trainer(1, accelerator="cuda", devices=1, callbacks=[watching])).fit(*parts(tune_last, views))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert fitted.global_step == 6


@CUDA
def test_on_cuda_a_fit_recovers_from_too_little_memory():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.2e9 / total)
    settings = {**STEPS, "backbone": "resnet18", "pretrained": False, "size": 448, "tune_last": "all", "batch_size": 64}
    try:
        with pytest.warns(tk.DataWarning, match="pieces"):
            assert tk.fit(*arrays(30), device="cuda", views=0, **settings).metrics["train"].accuracy > 0.5
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
