"""One contract, on every kind of architecture."""

import pytest
import torch
import transformers

import transferkit as tk
from transferkit.models import loading
from transferkit.models.devices import Compute

# fmt: off
TIMM = [
    "resnet18", "efficientnet_b0", "mobilenetv3_small_050", "mobilenetv4_conv_small_050", "convnext_atto",
    "test_vit", "vit_small_patch16_dinov3", "swin_tiny_patch4_window7_224", "regnety_002", "densenet121",
    "maxvit_pico_rw_256", "eva02_tiny_patch14_224", "deit_tiny_distilled_patch16_224", "levit_128s", "inception_v3",
    "mobilevit_xxs", "efficientvit_b0", "fastvit_t8", "xcit_nano_12_p16_224", "pvt_v2_b0", "ghostnet_050",
    "repvit_m0_9", "poolformer_s12", "hrnet_w18_small", "dla46_c", "coat_lite_tiny", "crossvit_tiny_240", "test_nfnet",
]
TORCHVISION = ["resnet18", "alexnet", "mobilenet_v3_small", "squeezenet1_1", "googlenet", "swin_t"]
# fmt: on
ATTENTION = {"num_hidden_layers": 3, "hidden_size": 32, "num_attention_heads": 2, "image_size": 64, "patch_size": 16}
TRANSFORMERS = {
    "vit": ATTENTION,
    "dinov2": ATTENTION,
    "clip": {"vision_config": ATTENTION},
    "resnet": {"depths": [2, 2], "hidden_sizes": [16, 32], "embedding_size": 8},
    "convnext": {"depths": [2, 2], "hidden_sizes": [16, 32], "num_stages": 2},
}
SMALLER = {
    "resnet18": 64,
    "densenet121": 64,
    "hrnet_w18_small": 64,
    "inception_v3": 128,
    "vit_small_patch16_dinov3": 64,
}


@pytest.fixture(
    scope="module",
    params=[
        *TIMM,
        *(f"torchvision:{name}" for name in TORCHVISION),
        *(f"transformers:{name}" for name in TRANSFORMERS),
    ],
)
def backbone(request, tmp_path_factory):
    torch.manual_seed(0)
    source = request.param
    if source.startswith("transformers:"):
        kind, source = source.partition(":")[2], tmp_path_factory.mktemp("model")
        config = transformers.AutoConfig.for_model(kind, **TRANSFORMERS[kind])
        transformers.AutoModel.from_config(config).save_pretrained(source)
        loaded = tk.backbone(source)
    else:
        loaded = tk.backbone(source, pretrained=False, size=SMALLER.get(source))
    # Zeroed norms and tiny layer scales would hide a block that is skipped or run twice.
    for parameter in loaded.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.rand_like(parameter) * 0.1)
    return loaded


def images(backbone, count):
    return torch.randn(count, 3, backbone.size, backbone.size)


def test_every_parameter_is_in_one_layer(backbone):
    names = [name for layer in backbone.layers for name in layer.parameters]
    assert sorted(names) == sorted(dict(backbone.body.named_parameters()))
    assert backbone.depth >= 4
    assert all(layer.parameters for layer in backbone.layers)


def test_features_keep_their_place_in_the_cache_once_the_ending_is_cut_off(backbone):
    places = backbone.places()
    names = dict(zip(places, backbone.fingerprints_at(places), strict=True))
    assert len(set(names.values())) == len(places)
    for place in (place for place in places if place[0] == backbone.depth):
        assert backbone.truncated(*place).fingerprints_at([place]) == [names[place]]


def test_a_pass_that_starts_from_a_handover_ends_as_the_whole_does(backbone):
    batch, cuts = images(backbone, 3), list(backbone.handovers)[-3:]
    whole, *handed = backbone.features_and_handovers(batch, [backbone.place], cuts)
    assert len(handed) == len(cuts)
    for cut, value in zip(cuts, handed, strict=True):
        (resumed,) = backbone.features_and_handovers(value.contiguous(), [backbone.place], (), start=cut)
        torch.testing.assert_close(resumed, whole, rtol=1e-3, atol=1e-4)


def test_trunk_then_tail_is_the_whole(backbone):
    batch = images(backbone, 2)
    whole = backbone(batch)
    assert whole.shape == (2, backbone.width)
    for frozen in (1, backbone.depth // 2, backbone.depth - 1):
        cut = backbone.cut(frozen)
        assert torch.equal(cut.tail(cut.trunk(batch)), whole)


def test_a_shorter_backbone_gives_the_features_found_on_the_way(backbone):
    place = (sorted(backbone.taps)[len(backbone.taps) // 2], "grid2")
    batch, short = images(backbone, 1), backbone.truncated(*place)
    assert torch.equal(short(batch), backbone.features(batch, [place])[0])
    assert short(batch).shape == (1, short.width)


@pytest.mark.parametrize("tune_last", [1, 3])
def test_exactly_the_last_layers_train(backbone, tune_last):
    model = tk.TransferModel(backbone, 3, tune_last).eval().train()
    before = {name: tensor.clone() for name, tensor in model.backbone.body.state_dict().items()}
    torch.nn.functional.cross_entropy(model(images(backbone, 2)), torch.tensor([0, 1])).backward()
    optimizers = model.configure_optimizers()
    optimizers["optimizer"].step()

    layers = model.backbone.layers
    reached = [any(each.grad is not None for each in model.backbone.parameters_of(layer)) for layer in layers]
    assert reached == [False] * (len(layers) - tune_last + 1) + [True] * (tune_last - 1)
    assert model.head.weight.grad.abs().sum() > 0
    tuned = layers[len(layers) - tune_last + 1 :]
    allowed = tuple(name for layer in tuned for name in (*layer.parameters, *(f"{each}." for each in layer.modules)))
    changed = [name for name, tensor in model.backbone.body.state_dict().items() if not tensor.equal(before[name])]
    assert all(name.startswith(allowed) for name in changed)
    assert bool(changed) == (tune_last > 1)
    assert all(model.backbone.body.get_submodule(name).training for layer in tuned for name in layer.modules)


def test_it_is_rebuilt_from_what_a_run_saves(backbone):
    short = backbone.truncated(max(backbone.taps), "mean")
    batch = images(backbone, 1)
    rebuilt = loading.rebuild(short.describe(), loading.saved_state(short))
    torch.testing.assert_close(rebuilt(batch), short(batch))


@pytest.mark.parametrize("name", ["convnext_atto", "convnext_tiny", "convnextv2_atto"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 0.05)])
def test_the_fast_pass_gives_the_network_s_own_features(name, precision, tolerance):
    torch.manual_seed(0)
    backbone = tk.backbone(name, pretrained=False, size=32, depth=6)
    for parameter in (each for each in backbone.parameters() if each.ndim == 1):
        parameter.add_(torch.randn_like(parameter) / 3)  # Blocks start with a scale of next to nothing.
    pictures = torch.randn(3, 3, 32, 32)
    expected = backbone(pictures)
    with Compute.choose("cpu", precision).frozen({}):
        assert (backbone(pictures) - expected).norm() < tolerance * expected.norm()
