from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from making import TINY, arrays, command, trainer, write_arrays
from PIL import Image
from sound_and_text import SPECTROGRAM, sentences, tone, tones, write_clips, write_rows

import transferkit as tk
from transferkit.data import picture_changes, sound_changes
from transferkit.data.augmentation import CHANGES, Augmentation
from transferkit.data.labelled import Labelled
from transferkit.inputs import audio
from transferkit.models.devices import Compute
from transferkit.training.features import Extractor, Views

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


def block(count):
    pixels = torch.full((count, 3, 32, 32), 40.0)
    pixels[:, 0, 8:24, 4:12] = 200
    return pixels


def views_of(data, **settings):
    """The examples, and one view of each."""
    recipe = tk.Recipe(**settings)
    labelled, backbone = Labelled(recipe, data), tk.backbone("test_resnet", pretrained=False, size=32)
    extractor = Extractor(labelled.contents, Compute.choose("cpu"), 0, Augmentation.of(recipe, labelled))
    return extractor.batch(backbone, Views.of(labelled.rows("train"), 1)).chunk(2)


def hums(folder, pitches, seed=0):
    Path(folder).mkdir()
    generator = np.random.default_rng(seed)
    for pitch in pitches:
        soundfile.write(f"{folder}/{pitch}.wav", tone(pitch, 2, 16_000, generator, noise=0.2), 16_000)
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CHANGES["image"])
def test_each_change_is_slight_and_depends_only_on_its_seed(name, device):
    pixels = block(20).to(device)
    changed = picture_changes.change(pixels, range(20), {name: 1}, [False] * 20)
    alone = picture_changes.change(pixels[:1], [7], {name: 1}, [False])
    torch.testing.assert_close(alone[0], changed[7], atol=0.3, rtol=0)
    assert 0.05 < (changed - pixels).abs().mean() < (150 if name == "polarity" else 25)
    assert (changed[..., 22:].flatten(2).std(2) < 0.5).all()


@settings(max_examples=25)
@given(strengths=st.dictionaries(st.sampled_from(CHANGES["image"]), st.floats(0, 10)), seed=st.integers(0, 2**100))
def test_any_mix_gives_valid_pixels(strengths, seed):
    changed = picture_changes.change(block(1), [seed], strengths, [True])
    assert changed.shape == (1, 3, 32, 32)
    assert -1e-3 <= changed.min() <= changed.max() <= 255 + 1e-3


def test_only_the_classes_named_are_mirrored():
    pictures, labels = block(60).byte().numpy().copy(), ["A", "b"] * 30
    pictures[:, 1, 0, 0] = np.arange(60)
    plain, views = views_of((pictures, labels), mirror="A", augment="none")
    flipped = (views - plain.flip(3)).abs().amax((1, 2, 3)) < 1e-3
    assert 5 < flipped[::2].sum() < 25
    assert torch.equal(views[1::2], plain[1::2])


@pytest.mark.parametrize("aim", ["cross,ring", {"Scanner": ["phone"]}, "{label: [cross, ring]}"])
def test_augmentation_can_be_aimed_at_classes_or_a_slice(aim):
    pictures, labels = arrays(3)
    scanners = ["flatbed", "phone", "phone"] * 3
    table = write_rows("t.csv", path=write_arrays("data", pictures, labels), label=labels, scanner=scanners)
    plain, views = views_of(table, augment_only=aim)
    assert [not torch.equal(*pair) for pair in zip(plain, views, strict=True)] == [False, True, True] * 3


def test_held_out_loss_picks_the_family_that_keeps_the_cue():
    generator = np.random.default_rng(0)
    labels = ["left", "right"] * 25
    # The classes lean a few degrees apart, which turning and shearing would blur, under colours that mean nothing.
    down, across = np.mgrid[:32, :32] - 15.5
    lines = np.stack([np.exp(-((across - down * (0.05 if name == "left" else -0.05)) ** 2) / 6) for name in labels])
    colours = generator.uniform(30, 110, (2, 50, 1, 1, 3))
    pictures = (colours[0] + lines[..., None] * colours[1] + generator.normal(0, 6, (50, 32, 32, 3))).clip(0, 255)
    run = tk.fit(pictures.astype(np.uint8), labels, tune_last=1, depth=2, pooling="grid4", **TINY)
    losses = {each["augment"]: each["loss"] for each in run.trials if each["stage"] == "augmentation"}
    assert run.recipe.augment == "photos" == min(losses, key=losses.get)


def test_views_of_another_family_are_not_found_in_the_cache():
    fixed = {**TINY, "depth": 3, "pooling": "grid2", "views": 2, "tune_last": 1, "head": "linear", "regularization": 1}
    first, second, again = (tk.fit(*arrays(6), augment=each, **fixed) for each in ("blur", {"blur": 3}, "blur"))
    assert first.predictor.head.weight.equal(again.predictor.head.weight)
    assert not first.predictor.head.weight.equal(second.predictor.head.weight)


def test_noise_is_mixed_at_the_ratio_asked_for():
    clip = audio.decode(tone(900, 3, 8_000, np.random.default_rng(0)), 8_000)
    noise = sound_changes.Noise(hums("noise", range(100, 600, 100)))
    added = [
        sound_changes.change(clip, seed, {"noise": 1}, noise, (3, 12)).whole() - clip.whole() for seed in range(40)
    ]
    ratios = [20 * np.log10(clip.whole().std() / each.std()) for each in added]
    assert 2.9 < min(ratios) < 5 < 10 < max(ratios) < 12.1


def test_a_telephone_line_has_no_highs_or_lows():
    clip = audio.decode(np.random.default_rng(0).normal(0, 0.1, 16_000), 16_000)
    spectrum = np.abs(np.fft.rfft(sound_changes.change(clip, 0, {"telephone": 2}, None, (0, 0)).whole()))
    assert max(spectrum[:290].max(), spectrum[3_410:].max()) < 0.01 * spectrum[300:3_400].mean()


@settings(max_examples=40)
@given(name=st.sampled_from(["telephone", "gain", "speed", "masks"]), length=st.integers(1, 3_000), level=st.booleans())
def test_any_clip_can_be_changed_repeatably(name, length, level):
    clip = audio.decode(np.sin(np.arange(length)) * level, 8_000)
    first, second = (sound_changes.change(clip, 3, {name: 2}, None, (0, 0)) for _ in range(2))
    assert (first.digest, first.length) == (second.digest, length)


def test_noise_that_is_mostly_silence_is_drawn_from_its_sounds():
    samples, generator = np.zeros(80_000), np.random.default_rng(0)
    samples[30_000:31_000] = generator.normal(0, 0.1, 1_000)
    write_clips(".", [(samples, 8_000)], ["noise"])
    noise = sound_changes.Noise("noise")
    assert all(np.abs(noise.draw(2_000, 8_000, generator)).max() > 0.1 for _ in range(50))


def test_training_under_noise_helps_under_other_noise_and_few_recordings_are_named():
    clips, labels = tones(15, seed=1)
    generator = np.random.default_rng(0)
    test = [(samples + generator.normal(0, 0.5, len(samples)), rate) for samples, rate in clips], labels
    fixed = {**SPECTROGRAM, "tune_last": 1, "depth": 3, "pooling": "mean+spectrum"}
    with pytest.warns(tk.DataWarning, match="only 2 recordings, which a model can memorise"):
        hardened = tk.fit(*tones(8), noise=hums("noise", [50, 60]), snr="-12,10", views=12, **fixed)
    assert hardened.evaluate(*test).error < tk.fit(*tones(8), **fixed).evaluate(*test).error / 2
    assert tk.load(hardened.path).recipe.snr == (-12, 10)


def test_a_script_can_augment_clips_afresh(small):
    data = tk.DataModule(tones(4), backbone := tk.backbone(small("whisper")), views="fresh", augment="sounds")
    first, second = (data.feed("train").inputs(np.array([0]), np.array([epoch]))[0].digest for epoch in (1, 2))
    trainer(1).fit(tk.TransferModel(backbone, data.targets, 2), data)
    assert first != second


def test_previews_are_a_sheet_or_clips(shapes):
    assert command("preview", shapes / "train", "--augment", "scans", "--out", "sheet.png").stdout == "sheet.png\n"
    assert Image.open("sheet.png").width > 800
    tk.preview(shapes / "train", out="sheet.png")
    Image.new("L", (4, 4)).save("mine.png")
    with pytest.raises(tk.TransferkitError, match="would be lost"):
        tk.preview(shapes / "train", out="mine.png")
    write_clips("clips", *tones(1))
    tk.preview("clips", out="heard", augment="telephone,speed")
    assert len(list(Path("heard").glob("*-original.wav"))) * 3 == len(list(Path("heard").glob("*-view-*.wav"))) == 9
    with pytest.raises(tk.TransferkitError, match="new or empty folder"):
        tk.preview("clips", out="clips")


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        (arrays, {"augment": "rotate"}, "there are: characters, scans, photos, rotation"),
        (arrays, {"mirror": "disc"}, "names disc, but the classes are bar"),
        (arrays, {"augment_only": {"scanner": "phone"}}, "names the column 'scanner'"),
        (arrays, {"augment": "blur", "views": 0}, "views=0"),
        (arrays, {"noise": "."}, "noise does not apply to pictures"),
        (tones, {"augment": "noise"}, "Give a folder of recordings"),
        (tones, {"noise": "missing"}, "is not a folder"),
        (tones, {"snr": (10, 0)}, "lower number"),
        (sentences, {"views": 2}, "Texts are not augmented"),
    ],
)
def test_mistakes_name_their_cause(kind, settings, cause):
    with pytest.raises(tk.TransferkitError, match=cause):
        tk.fit(*kind(2), **settings)
