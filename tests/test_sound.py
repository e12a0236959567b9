import csv
import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from making import command
from scipy import signal
from scipy.io import wavfile
from sound_and_text import PITCHES, SPECTROGRAM, tone, tones, write_clips, write_rows

import transferkit as tk
from transferkit.api.originals import originals
from transferkit.data import windows
from transferkit.data.labelled import Labelled
from transferkit.inputs import audio

GENERATOR = np.random.default_rng


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    home = tmp_path_factory.mktemp("tones")
    write_clips(home / "train", *tones(10))
    return tk.fit(home / "train", out=home / "run", **SPECTROGRAM)


def recording(path, names, seconds=1, seed=0):
    generator = GENERATOR(seed)
    soundfile.write(path, np.concatenate([tone(PITCHES[name], seconds, 8_000, generator) for name in names]), 8_000)


def test_a_folder_of_clips_is_learnt_saved_and_diagnosed(heard):
    run = tk.load(heard.path)
    assert run.record["input"] == "audio"
    assert run.evaluate(*tones(5, seed=1)).accuracy == 1
    assert run.diagnose(baseline_error=0.05).verdict == "on_target"
    assert len(run.learning_curve(3, 1).points) == 3


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_24", 48_000, 2),
        ("a.wav", "FLOAT", 44_100, 1),
        ("a.WAV", "PCM_32", 16_000, 6),
        ("a.flac", "PCM_16", 22_050, 2),
        ("a.aiff", "PCM_16", 11_025, 1),
        ("a.ogg", "VORBIS", 48_000, 2),
        ("a.mp3", "MPEG_LAYER_III", 44_100, 2),
    ],
)
def test_one_sound_in_any_encoding_is_the_same_clip(heard, name, subtype, rate, channels):
    samples = signal.sosfiltfilt(signal.butter(10, 3_000, fs=8_000, output="sos"), tone(900, 1, 8_000, GENERATOR(0)))
    converted = signal.resample(samples, rate)
    soundfile.write(name, np.tile(converted[:, None], channels), rate, subtype)
    expected, found = heard.embed([(samples, 8_000), name])
    other = heard.embed((tone(1_000, 1, 8_000, GENERATOR(0)), 8_000))[0]
    assert np.linalg.norm(found - expected) < 0.2 * np.linalg.norm(other - expected)


def test_a_wav_of_64_bit_integers_is_read():
    samples = tone(900, 0.1, 8_000, GENERATOR(0))
    wavfile.write("wide.wav", 8_000, (np.stack([samples] * 3, 1) * 2.0**63).astype(np.int64))
    np.testing.assert_allclose(audio.decode("wide.wav").whole(), samples, atol=1e-6)


def test_every_clip_of_the_reference_formats_loads(shared_data, heard):
    zipfile.ZipFile(shared_data / "formats.zip").extractall("formats")
    predictions = heard.predict(["formats/wav_scipy", "formats/audio_transcoded"])
    assert len(predictions) == 29
    assert np.isfinite(predictions.scores).all()


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_a_truncated_or_empty_file_is_named(heard, suffix):
    write_clips("data", *tones(3))
    soundfile.write(whole := Path(f"whole.{suffix}"), tone(300, 8, 16_000, GENERATOR(0)), 16_000)
    Path(f"data/low/cut.{suffix}").write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    Path("data/low/empty.wav").touch()
    with pytest.raises(tk.TransferkitError, match=rf"(?s)2 files cannot be read.*cut\.{suffix}.*empty\.wav"):
        tk.fit("data", **SPECTROGRAM)
    assert sum(error is not None for error in heard.predict("data").errors) == 2


def varied_mp3():
    """Its bit rate starts high and then falls, and its frames lean on earlier ones."""
    samples = np.concatenate([GENERATOR(0).normal(0, 0.2, 44_100), tone(440, 19, 44_100, GENERATOR(0), noise=0)])
    soundfile.write("varied.mp3", samples, 44_100)
    return Path("varied.mp3").read_bytes(), soundfile.read("varied.mp3", dtype="float32")[0]


def test_an_mp3_is_the_same_in_blocks_and_in_stretches():
    _, expected = varied_mp3()
    np.testing.assert_allclose(audio.decode("varied.mp3").whole(), expected, atol=1e-5)
    stretch = audio.decode(audio.Stretch("varied.mp3", 10, 10.5)).whole()
    np.testing.assert_allclose(stretch, expected[441_000:463_050], atol=1e-5)


def test_an_mp3_that_cannot_be_read_to_its_end_is_named():
    content, _ = varied_mp3()
    with pytest.raises(tk.TransferkitError, match=r"only its first 20\.0 seconds"):
        audio.decode(content * 2)


@pytest.mark.parametrize(("kind", "subtype"), [("RF64", "PCM_16"), ("WAV", "GSM610")])
def test_rarer_wav_files_are_read_whole_or_named(kind, subtype):
    soundfile.write("a.wav", tone(300, 2, 8_000, GENERATOR(0)), 8_000, subtype, format=kind)
    assert audio.decode(audio.Stretch("a.wav", 0.5, 1.5)).seconds == 1
    with pytest.raises(tk.TransferkitError, match="cut short"):
        audio.decode(Path("a.wav").read_bytes()[:1_500])


@pytest.mark.parametrize(
    "times",
    [
        {"Begin Time (s)": [0, 1], "End Time (s)": [1, 2]},
        {"onset": [0, 1], "offset": [1, 2]},
        {"offset": [0, 1], "duration": [1, 1]},
        {"start_sec": ["0 days 00:00:00", "0 days 00:00:01"], "end_sec": [1, ""]},
    ],
)
def test_times_go_by_several_names(heard, times):
    recording("a.wav", ["low", "high"])
    assert heard.predict(write_rows("t.csv", path=["a.wav"] * 2, **times)).labels == ["low", "high"]


def test_a_wav_written_to_a_pipe_is_whole():
    soundfile.write("piped.wav", tone(300, 1, 8_000, GENERATOR(0)), 8_000)
    content = Path("piped.wav").read_bytes()
    Path("piped.wav").write_bytes(content[:4] + b"\xff" * 4 + content[8:40] + b"\xff" * 4 + content[44:])
    assert audio.decode("piped.wav").seconds == 1


def test_tiny_silent_and_long_clips_get_finite_scores(heard):
    generator = GENERATOR(0)
    quiet_then_high = np.concatenate([np.zeros(8_000 * 599, np.float32), tone(2_400, 1, 8_000, generator)])
    soundfile.write("long.flac", quiet_then_high, 8_000)
    soundfile.write("silent.flac", 0 * quiet_then_high, 8_000)
    inputs = [(tone(300, 0.0125, 8_000, generator), 8_000), (np.ones(1), 48_000), "long.flac", "silent.flac"]
    assert np.isfinite(heard.predict(inputs).scores).all()
    assert not np.allclose(*heard.embed(inputs[2:]))


def test_a_clip_scores_the_same_in_any_batch(heard):
    clips = [*tones(3, seed=2)[0], (tone(600, 9, 44_100, GENERATOR(0)), 44_100)]
    alone = np.concatenate([heard.predict(clip).scores for clip in clips])
    np.testing.assert_allclose(heard.predict(clips).scores, alone, atol=1e-4)


@pytest.mark.parametrize("backbone", ["spectrogram", "whisper"])
def test_classes_that_differ_only_above_8_khz_are_told_apart(small, backbone):
    pitches, settings = {"bat": 19_000, "cricket": 13_000}, {"backbone": small("whisper")}
    run = tk.fit(*tones(10, 0, 48_000, pitches), **(SPECTROGRAM if backbone == "spectrogram" else settings))
    assert run.evaluate(*tones(10, 1, 44_100, pitches)).accuracy == 1


def test_arrays_need_a_rate_and_may_be_integers(heard):
    generator = GENERATOR(0)
    batch = np.stack([tone(pitch, 0.5, 8_000, generator) for pitch in PITCHES.values()])
    expected = heard.predict(batch, sample_rate=8_000)
    assert expected.labels == list(PITCHES)
    as_integers = heard.predict([(8_000, (row * 32_768).astype(np.int16)) for row in batch])
    np.testing.assert_allclose(as_integers.scores, expected.scores, atol=0.01)
    assert heard.predict((torch.from_numpy(batch[:1]), 8_000)).labels == ["low"]
    assert "sample_rate" in heard.predict(batch).errors[0]
    with pytest.raises(tk.TransferkitError, match="sample_rate"):
        tk.fit(batch, list(PITCHES), **SPECTROGRAM)


def test_a_dataset_as_torchaudio_gives_it_trains():
    class Commands(torch.utils.data.Dataset):
        clips, labels = tones(6)

        def __len__(self):
            return len(self.labels)

        def __getitem__(self, row):
            return torch.from_numpy(self.clips[row][0])[None], 8_000, self.labels[row], "speaker"

    assert tk.fit(Commands(), **SPECTROGRAM).evaluate(*tones(3, seed=1)).accuracy == 1


def test_start_and_end_pick_stretches_which_stay_with_their_recording():
    names = list(PITCHES) * 2
    for number in range(4):
        recording(f"{number}.flac", names, seed=number)
    rows = [(f"{number}.flac", at, name) for number in range(4) for at, name in enumerate(names)]
    paths, starts, labels = zip(*rows, strict=True)
    times = {"Start": [f"{at},1" for at in starts], "End": [f"0:0{at}.9" for at in starts]}
    run = tk.fit(write_rows("stretches.csv", delimiter=";", path=paths, label=labels, **times), **SPECTROGRAM)
    assert run.metrics["cross_validation"].accuracy == 1
    assert len(set(zip(run.examples["id"], run.examples["unit"], strict=True))) == len(set(run.examples["unit"])) == 4
    assert run.predict("stretches.csv").labels == list(labels)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ({"start": [0, 500], "end": [500, 900]}, "in seconds, and the recording has only 2.00"),
        ({"start": [0, 1], "end": [1, 1]}, "line 3, ends at 1 s"),
        ({"start": [0, "soon"], "end": [1, 2]}, "line 3, has the start 'soon'"),
        ({"start": [0, 1]}, "no end"),
    ],
)
def test_mistaken_times_name_their_cause(times, cause):
    recording("a.wav", ["low", "high"])
    with pytest.raises(tk.TransferkitError, match=cause):
        Labelled(tk.Recipe(), write_rows("t.csv", path=["a.wav"] * 2, label=["low", "high"], **times))


def test_speakers_are_held_out_together_unless_they_are_the_target():
    clips, labels = tones(4)
    speakers = ["ann", "bo", "cy", "di"] * 3
    table = write_rows("t.csv", path=write_clips("clips", clips, labels), label=labels, Speaker=speakers)
    with pytest.warns(tk.DataWarning, match="same Speaker"):
        found = Labelled(tk.Recipe(), table)
    assert (len(set(found.units)), found.examples[0].metadata) == (4, {"Speaker": "ann"})
    for settings in ({"group_column": "none"}, {"label_column": "speaker"}, {"label_column": "label,speaker"}):
        assert len(set(Labelled(tk.Recipe(**settings), table).units)) == 12


def test_predict_answers_window_by_window(heard):
    recording("long.wav", ["low", "high", "middle"])
    Path("broken.wav").write_text("not sound")
    result = command("predict", heard.path, "long.wav", "broken.wav", "--window", 0.5, "--hop", 1)
    rows = [(row["start"], row["end"], row["label"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert rows == [("0.0", "0.5", "low"), ("1.0", "1.5", "high"), ("2.0", "2.5", "middle"), ("", "", "")]
    stretch = heard.predict(write_rows("t.csv", path=["long.wav"], start=[1], end=[3]), window=1)
    assert [(row["start"], row["end"], row["label"]) for row in stretch] == [(1, 2, "high"), (2, 3, "middle")]
    with pytest.raises(tk.TransferkitError, match="window=0 is not allowed"):
        heard.predict("long.wav", window=0)


@given(length=st.integers(1, 3_000), window=st.integers(1, 500), hop=st.floats(1, 500))
def test_windows_are_the_recording_in_order_and_miss_nothing(length, window, hop):
    samples = np.arange(length, dtype=np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "BLOCK", 64)
        pieces = list(windows._pieces(audio.decode(samples, 8_000), window, hop))
    assert all(len(piece) and (piece == samples[first : first + len(piece)]).all() for first, piece in pieces)
    assert all(len(piece) <= window * 1.1 + 1 for _, piece in pieces)
    if hop <= window - 1 or hop == window:
        assert set(np.concatenate([piece for _, piece in pieces])) == set(samples)
    else:
        assert length - pieces[-1][0] <= max(hop, window) * 1.1 + 1


@pytest.mark.parametrize("window", [None, 10])
def test_an_hour_streams_in_bounded_memory(heard, window):
    with soundfile.SoundFile("hour.wav", "w", 16_000, 1) as file:
        for _ in range(60):
            file.write(tone(900, 60, 16_000, GENERATOR(0)))
    tracemalloc.start()
    labels = heard.predict("hour.wav", window=window).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels == ["middle"] * (360 if window else 1)
    assert peak < 3_600 * 16_000 * 4 / 2


def test_other_inputs_and_settings_are_refused_before_any_work(small, shapes, heard, run):
    Path("sounds/dog").mkdir(parents=True)
    Path("sounds/cat").mkdir()
    for name in ("dog/bark.wav", "cat/purr.wav"):
        Path("sounds", name).touch()
    for backbone in ("resnet18", small("bert"), run.path, run):
        with pytest.raises(tk.TransferkitError, match=r"not sound.*whisper-base"):
            tk.fit("sounds", backbone=backbone)
    with pytest.raises(tk.TransferkitError, match=r"takes sound, not pictures.*convnext"):
        tk.DataModule(shapes, small("whisper"))
    with pytest.raises(tk.TransferkitError, match="holds pictures, not sound"):
        heard.predict(shapes)
    with pytest.raises(tk.TransferkitError, match="holds sound, not pictures"):
        run.predict("sounds/dog/bark.wav")
    with pytest.raises(tk.TransferkitError, match="window is for sound"):
        run.predict(shapes, window=1)
    for settings in ({"mirror": "all"}, {"size": 64}):
        with pytest.raises(tk.TransferkitError, match="Leave it out"):
            tk.fit(*tones(2), backbone=small("whisper"), **settings)


def test_tuned_layers_cache_clips_of_unequal_length_and_can_be_refitted(small, monkeypatch):
    write_clips("data", *tones(8))
    settings = {"backbone": small("wav2vec2"), "depth": "all", "pooling": "mean+spectrum", "tune_last": 2, "epochs": 3}
    first = tk.fit("data", **settings)
    monkeypatch.setattr("transferkit.models.stacked._StackCut.trunk", None)
    again = tk.fit("data", **settings)
    np.testing.assert_allclose(again.predict("data").scores, first.predict("data").scores, atol=1e-5)
    assert tk.load(first.path).learning_curve(2, 1).points[-1].dev_error < 0.2


def test_stretches_that_all_start_at_zero_are_found_again_for_the_report():
    clips, labels = tones(4)
    paths = write_clips("clips", clips, labels)
    write_rows("clips.csv", path=paths, start=[0] * len(paths), end=[0.1] * len(paths), label=labels)
    assert len(originals(tk.fit("clips.csv", tune_last=1, **SPECTROGRAM), range(6))) == 6
