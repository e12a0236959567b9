"""One contract for every backbone that takes sound or text."""

import numpy as np
import pytest
import torch
import torchaudio
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from making import trainer
from sound_and_text import HEARING, READING, sentences, tone, tones

import transferkit as tk
from transferkit.inputs import windows
from transferkit.models import loading, windowed

SMALL_TORCHAUDIO = {
    "encoder_embed_dim": 32,
    "encoder_num_layers": 3,
    "encoder_num_heads": 2,
    "encoder_ff_interm_features": 48,
    "encoder_pos_conv_groups": 2,
    "extractor_conv_layer_config": [(16, 10, 5), (16, 8, 8), (16, 8, 8)],
}
FAMILIES = [*HEARING, *READING, "torchaudio:WAV2VEC2_LARGE_LV60K", "torchaudio:WAVLM_BASE", "spectrogram:test_resnet"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@pytest.fixture(scope="module", params=FAMILIES)
def backbone(request, small):
    library, _, name = request.param.partition(":")
    with pytest.MonkeyPatch.context() as patch:
        if library == "torchaudio":
            bundle = getattr(torchaudio.pipelines, name)
            patch.setattr(bundle, "_params", bundle._params | SMALL_TORCHAUDIO)
        torch.manual_seed(0)
        size = {"size": 32, "sample_rate": 8_000} if library == "spectrogram" else {}
        return tk.backbone(request.param, pretrained=False, **size) if name else tk.backbone(small(library))


def awkward(backbone):
    if backbone.architecture.input == "text":
        return ["rain", "soup and rice " * 40, "☃", "the team saw a goal today", "a a"]
    generator = np.random.default_rng(0)
    sizes = [(0.0125, 8_000), (0.5, 8_000), (0.52, 8_000), (1.1, 22_050), (0.3, 44_101), (31, 8_000)]
    return [(tone(500, seconds, rate, generator), rate) for seconds, rate in sizes] + [(np.zeros(900), 16_000)]


def data_for(backbone, per_class=4):
    return sentences(per_class) if backbone.architecture.input == "text" else tones(per_class)


def test_it_is_a_list_of_layers(backbone):
    names = [name for layer in backbone.layers for name in layer.parameters]
    fixed = [name for name in dict(backbone.body.named_parameters()) if name not in names]
    assert backbone.depth >= 4
    assert len(set(names)) == len(names)
    assert fixed in ([], ["network.embed_positions.weight"])


@pytest.mark.parametrize("device", DEVICES)
def test_an_example_has_the_same_features_alone_and_in_a_batch(backbone, device):
    batch, places = awkward(backbone), [backbone.place, *((2, pooling) for pooling in backbone.poolings)]
    moved = tk.backbone(backbone).to(device)
    with torch.no_grad():
        together, alone = moved.features(batch, places), [moved.features([each], places) for each in batch]
    for at, (place, features) in enumerate(zip(places, together, strict=True)):
        assert features.shape == (len(batch), backbone.width_at(place))
        assert features.isfinite().all()
        tolerance = 2e-4 if device == "cpu" else 2e-2
        torch.testing.assert_close(torch.cat([each[at] for each in alone]), features, atol=tolerance, rtol=1e-3)


def test_features_keep_their_place_in_the_cache_once_the_backbone_is_cut(backbone):
    places = backbone.places()
    cut = [name for place in places for name in backbone.truncated(*place).fingerprints_at([place])]
    assert backbone.fingerprints_at(places) == cut
    assert len(set(cut)) == len(places)


def test_trunk_then_tail_is_the_whole(backbone):
    batch = awkward(backbone)
    for each in (backbone, backbone.truncated(3, backbone.poolings[-1])):
        for frozen in (1, each.depth - 1):
            cut = each.cut(frozen)
            torch.testing.assert_close(cut.tail(cut.trunk(batch)), each(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("depth", [1, 3])
def test_a_shorter_one_is_saved_without_the_rest(backbone, depth):
    batch, short = awkward(backbone)[:4], backbone.truncated(depth)
    assert torch.equal(short(batch), backbone.features(batch, [(depth, "mean")])[0])
    assert len(loading.saved_state(short)) < len(loading.saved_state(backbone))
    torch.testing.assert_close(loading.rebuild(short.describe(), loading.saved_state(short))(batch), short(batch))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tune_last", [2, "all"])
def test_only_the_last_layers_train(backbone, tune_last, device):
    data = tk.DataModule(data_for(backbone), backbone, dev_fraction=0, batch_size=6)
    model = tk.TransferModel(backbone, data.targets, tune_last)
    trainer(1, accelerator=device, devices=1).fit(model, data)
    changed = [
        not all(map(torch.equal, backbone.parameters_of(old), model.backbone.parameters_of(new)))
        for old, new in zip(backbone.layers, model.backbone.layers, strict=True)
    ]
    assert changed == [tune_last == "all"] * (backbone.depth - 1) + [True]


def test_whisper_at_thirty_seconds_is_the_stock_encoder(small):
    samples = tone(700, 3, 16_000, np.random.default_rng(0))
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt").input_features
    stock = transformers.AutoModel.from_pretrained(small("whisper")).encoder(mel).last_hidden_state[:, :150].mean(1)
    torch.testing.assert_close(tk.backbone(small("whisper"), pad_to=30)([samples]), stock, atol=2e-3, rtol=0)


def test_a_few_frames_stand_in_for_whispers_silence(small):
    clips = tones(1)[0]
    full, short = (tk.backbone(small("whisper"), pad_to=seconds) for seconds in (30, None))
    for backbone in (full, short):
        for block in backbone.blocks:
            block.self_attn.out_proj.weight *= 100  # Else random attention barely counts.
    error = (short(clips) - full(clips)).norm()
    short.calls = lambda hidden, shares: [((None,), {})] * 3
    assert error < (short(clips) - full(clips)).norm() / 2


@pytest.mark.parametrize("family", ["wav2vec2", "hubert", "wavlm"])
def test_wav2vec2_and_its_relatives_are_the_stock_encoders(small, family):
    samples = tone(700, 0.5, 16_000, np.random.default_rng(0))
    values = transformers.Wav2Vec2FeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt").input_values
    stock = transformers.AutoModel.from_pretrained(small(family))(values).last_hidden_state.mean(1)
    torch.testing.assert_close(tk.backbone(small(family))([samples]), stock, atol=1e-3, rtol=0)


def test_ast_is_the_stock_encoder(small):
    samples, folder = tone(700, 0.5, 16_000, np.random.default_rng(0)), small("audio-spectrogram-transformer")
    extract = transformers.ASTFeatureExtractor(num_mel_bins=36, max_length=96)
    stock = transformers.AutoModel.from_pretrained(folder)(**extract(samples, 16_000, return_tensors="pt"))
    torch.testing.assert_close(tk.backbone(folder)([samples]), stock.pooler_output, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", [*READING, "albert"])
def test_a_text_encoder_gives_the_mean_of_the_stock_one(small, family):
    text = "we saw the storm near a coach"
    tokens = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{small(family)}/tokenizer.json")(text).input_ids
    stock = transformers.AutoModel.from_pretrained(small(family))(torch.tensor([tokens])).last_hidden_state.mean(1)
    torch.testing.assert_close(tk.backbone(small(family))([text]), stock, atol=1e-4, rtol=0)


def test_published_torchaudio_weights_load_under_their_old_names(monkeypatch):
    bundle = torchaudio.pipelines.WAV2VEC2_ASR_BASE_960H
    monkeypatch.setattr(bundle, "_params", bundle._params | SMALL_TORCHAUDIO)
    stock = torchaudio.models.wav2vec2_model(**bundle._params).eval()
    old = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    state = {
        next((key.replace(new, name) for new, name in old.items() if new in key), key): tensor
        for key, tensor in stock.state_dict().items()
    }
    torch.save(state, "weights.pth")
    samples = tone(700, 0.5, 16_000, np.random.default_rng(0))
    expected = stock.extract_features(torch.from_numpy(samples)[None])[0][-1].mean(1)
    loaded = tk.backbone("torchaudio:WAV2VEC2_ASR_BASE_960H", weights="weights.pth")
    torch.testing.assert_close(loaded([samples]), expected, atol=1e-4, rtol=0)


def test_recomputing_activations_leaves_the_gradients_the_same(small, monkeypatch):
    def gradient():
        backbone = tk.backbone(small("whisper")).requires_grad_(True)
        backbone(tones(2)[0]).square().sum().backward()
        return backbone.body.network.conv1.weight.grad

    kept = gradient()
    monkeypatch.setattr(windowed, "MOST_KEPT_FRAMES", 0)
    torch.testing.assert_close(gradient(), kept)


@settings(max_examples=200)
@given(length=st.integers(1, 10**6), step=st.sampled_from([5, 8]))
def test_padding_wastes_little(length, step):
    assert length <= windows.padded(length, step) <= max(length + step, length * 1.125 + step)
