import json

import lightning
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from making import TINY, arrays, command
from torch import nn

import transferkit as tk
from transferkit.models import catalog, hub


def own_network():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 7 * 7, 32), nn.ReLU(), nn.Linear(32, 1000), nn.Softmax(1)),
    )


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Conv2d(3, 8, 3, 2), nn.Conv2d(8, 8, 3, 2), nn.Conv2d(8, 8, 3, 2)

    def forward(self, images):
        hidden = self.first(images).relu()
        if hidden.max() > 100:
            hidden = hidden / 100
        return self.third(self.second(hidden).relu()).flatten(1)


def test_layers_are_counted_as_the_textbook_does():
    for name in ("resnet18", "torchvision:resnet18"):
        backbone = tk.backbone(name, pretrained=False, size=32)
        with pytest.raises(tk.TransferkitError, match=r"tune_last=14, but .*resnet18.* has 10 layers with its head"):
            tk.TransferModel(backbone, 10, 14)


@pytest.mark.parametrize("form", ["named file", "file and name", "folder", "pickled state"])
def test_local_weights_give_the_original_features(form, tmp_path):
    original = timm.create_model("test_resnet", num_classes=7).eval()
    if form == "pickled state":
        torch.save({"state_dict": original.state_dict()}, "mine.pth")
        backbone = tk.backbone("test_resnet", weights="mine.pth")
    elif form == "folder":
        timm.models._hub.save_for_hf(original, tmp_path / "mine", safe_serialization=True)
        backbone = tk.backbone(tmp_path / "mine")
    else:
        safetensors.torch.save_file(original.state_dict(), "test_resnet.safetensors")
        arguments = {"source": "test_resnet", "weights": "test_resnet.safetensors"}
        backbone = tk.backbone(**arguments) if form == "file and name" else tk.backbone("test_resnet.safetensors")
    batch = torch.randn(2, 3, 160, 160)
    torch.testing.assert_close(backbone(batch), original.forward_head(original.forward_features(batch), True))


def test_weights_that_do_not_fit_are_refused():
    state = timm.create_model("test_resnet").state_dict()
    del state["layer2.0.conv1.weight"]
    safetensors.torch.save_file(state, "mine.safetensors")
    for name in ("test_resnet", "test_vit", "torchvision:resnet18"):
        with pytest.raises(tk.TransferkitError, match="do not fit"):
            tk.backbone(name, weights="mine.safetensors")
    with pytest.raises(tk.TransferkitError, match="which architecture"):
        tk.backbone("mine.safetensors")


def test_a_pickled_object_is_never_loaded():
    torch.save(own_network(), "whole.pt")
    with pytest.raises(tk.TransferkitError, match="plain weights"):
        tk.backbone("test_resnet", weights="whole.pt")


def test_a_transformers_model_keeps_its_own_preprocessing(tmp_path):
    config = transformers.ViTConfig(num_hidden_layers=2, hidden_size=16, num_attention_heads=2, image_size=32)
    original = transformers.ViTForImageClassification(config).eval()
    original.save_pretrained("vit")
    preprocessing = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"height": 32, "width": 32}}
    (tmp_path / "vit/preprocessor_config.json").write_text(json.dumps(preprocessing))
    pixels = torch.randint(0, 256, (2, 3, 32, 32), dtype=torch.uint8)
    torch.testing.assert_close(tk.backbone("vit")(pixels), original.vit(pixels / 127.5 - 1).last_hidden_state[:, 0])
    assert tk.backbone("vit", size=64)(torch.randn(1, 3, 64, 64)).shape == (1, 16)


def test_mistaken_names_and_sizes_say_what_to_use():
    with pytest.raises(tk.TransferkitError, match="Did you mean resnet18"):
        tk.backbone("resnett18")
    with pytest.raises(tk.TransferkitError, match=r"multiple of 14\. Use 154"):
        tk.backbone("vit_small_patch14_dinov2", pretrained=False, size=160)
    with pytest.raises(tk.TransferkitError, match="is not a run"):
        tk.backbone("./runs/missing")


def test_a_users_module_trains_and_is_needed_to_load():
    network = own_network()
    before = [parameter.clone() for parameter in network.parameters()]
    pictures, labels = arrays(15)
    run = tk.fit(pictures, labels, backbone=network, depth="all", pooling="native", tune_last=2, epochs=2, out="run")
    assert run.backbone.width == 32
    assert all(old.equal(new) for old, new in zip(before, network.parameters(), strict=True))
    with pytest.raises(tk.TransferkitError, match="module=Sequential"):
        tk.load("run")
    np.testing.assert_allclose(
        tk.load("run", module=own_network()).predict(pictures).scores, run.predict(pictures).scores
    )
    edited = own_network()
    edited[4] = nn.Tanh()
    with pytest.raises(tk.TransferkitError, match="does not give the features"):
        tk.load("run", module=edited)


@pytest.mark.parametrize("make", [lambda: timm.create_model("test_resnet"), torchvision.models.resnet18])
def test_a_published_architecture_given_as_a_module_loads_alone(make):
    pictures, labels = arrays(5)
    run = tk.fit(pictures, labels, backbone=make(), size=32, views=0, out="run")
    np.testing.assert_allclose(tk.load("run").predict(pictures).scores, run.predict(pictures).scores, atol=1e-4)


def test_a_module_that_cannot_be_cut_trains_uncached_and_says_so():
    backbone = tk.backbone(Branching(), size=32)
    with pytest.warns(tk.DataWarning, match="cannot be cut.*uncached"):
        model = tk.TransferModel(backbone, 3, tune_last=2)
    lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(
        model, tk.DataModule(arrays(8), backbone)
    )
    same = [old.equal(new) for old, new in zip(backbone.parameters(), model.backbone.parameters(), strict=True)]
    assert same == [True] * 4 + [False] * 2
    assert any(
        "uncached" in note for note in tk.fit(arrays(8), backbone=Branching(), size=32, tune_last=2, epochs=1).notes
    )


def test_an_earlier_run_is_a_backbone():
    pictures, labels = arrays(8)
    first = tk.fit(pictures, labels, **TINY, tune_last="all", epochs=1, out="first")
    kept = {"depth": "all", "pooling": first.recipe.pooling, "tune_last": 1}
    for source in ("first", first):
        np.testing.assert_allclose(
            tk.fit(arrays(5, 1), backbone=source, **kept).embed(pictures), first.embed(pictures), atol=1e-6
        )


def test_with_no_network_the_weights_on_disk_are_used(monkeypatch, tmp_path):
    monkeypatch.setattr(hub, "reachable", lambda: False)
    monkeypatch.setattr(hub, "on_disk", lambda repository, *_: tmp_path if "efficientnet" in repository else None)
    with pytest.warns(tk.DataWarning, match="transferkit fetch"):
        assert catalog.available("image", catalog.DEFAULTS["image"]) == ["efficientnet_b0.ra_in1k"]


def test_with_no_network_and_no_weights_a_fit_names_fetch(shapes, tmp_path):
    result = command("fit", shapes / "train", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    assert result.returncode == 2
    assert "transferkit fetch" in result.stderr


def test_automatic_backbones_are_permissively_licensed():
    names = catalog.DEFAULTS["image"] + catalog.RESERVES["image"]
    assert {timm.models.get_pretrained_cfg(name).license for name in names} == {"apache-2.0"}
