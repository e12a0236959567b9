"""Random changes to clips. Each clip changes as its own seed says."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash
from scipy import fft, signal

from transferkit.data import folders
from transferkit.data.contents import Sounds, report_unreadable
from transferkit.errors import TransferkitError, counted, note
from transferkit.inputs.audio import Clip, decode
from transferkit.inputs.kinds import AUDIO

# The most that each may change at strength 1: decibels, and shares of the speed, the length and the mel scale.
GAIN, SPEED, TIME_MASK, FREQUENCY_MASK = 10, 0.1, 0.15, 0.12
TELEPHONE_BAND = (300, 3_400)
FEWEST_RECORDINGS = 5
FRAME = 256
MOST_NOISE_SAMPLES = 100_000_000


class Noise:
    """Recordings to mix under clips. Of very long ones, the openings are used."""

    def __init__(self, folder: str) -> None:
        path = Path(folder).expanduser()
        if not path.is_dir():
            raise TransferkitError(f"noise={folder!r} is not a folder. Give one that holds recordings of noise.")
        sounds = Sounds(folders.read_unlabelled(path, AUDIO))
        if failures := sounds.check():
            report_unreadable(sounds, failures, skip=False)
        # Sorted by content, so that renaming a file changes no view.
        rows = list({sounds.keys[row]: row for row in np.argsort(sounds.keys).tolist()}.values())
        self.digest = xxhash.xxh3_64_hexdigest("".join(sounds.keys[row] for row in rows).encode())
        clips = (sounds.load([row], 0)[0] for row in rows)
        found = ((next(clip.blocks(MOST_NOISE_SAMPLES // len(rows))), clip.rate) for clip in clips)
        self.recordings = [(samples, rate, _audible(samples)) for samples, rate in found if samples.any()]
        if not self.recordings:
            raise TransferkitError(f"The recordings in {folder} are silent. Give some with noise in them.")
        if len(self.recordings) < FEWEST_RECORDINGS:
            note(
                f"The noise comes from only {counted(len(self.recordings), 'recording')}, which a model can memorise "
                f"and still fail on other noise. Give at least {FEWEST_RECORDINGS}, from different places."
            )

    def draw(self, length: int, rate: int, generator: np.random.Generator) -> np.ndarray:
        """Recordings often have silent stretches, which would add nothing, so a piece lies around a sound."""
        samples, own_rate, audible = self.recordings[generator.integers(len(self.recordings))]
        needed = max(round(length * own_rate / rate), 1)
        start = max(min(generator.choice(audible) - generator.integers(needed), len(samples) - needed), 0)
        return np.asarray(signal.resample(np.resize(samples[start : start + needed], needed), length))


def _audible(samples: np.ndarray) -> np.ndarray:
    """The places of peaks that are not far below the recording's average level."""
    frames = np.abs(np.pad(samples, (0, -len(samples) % FRAME))).reshape(-1, FRAME)
    peaks = frames.argmax(1) + FRAME * np.arange(len(frames))
    return np.asarray(peaks[frames.max(1) > 0.3 * _level(samples)])


def change(
    clip: Clip, seed: int, strengths: Mapping[str, float], noise: Noise | None, snr: tuple[float, float]
) -> Clip:
    generator, samples, rate = np.random.default_rng(seed), clip.whole().astype(np.float32), clip.rate
    gain, speed, line = generator.uniform(-1, 1, 3)
    if strength := strengths.get("speed"):
        # Playing the samples at another rate needs no resampling, and few rates keep the batches large.
        rate = max(round(rate * np.exp(np.rint(2 * speed) / 2 * SPEED * strength) / 50) * 50, 100)
    if strength := strengths.get("masks"):
        samples = _masked(samples, rate, strength, generator)
    if noise and strengths.get("noise"):
        mixed = noise.draw(len(samples), rate, generator)
        samples = samples + mixed * _level(samples) / max(_level(mixed), 1e-8) / 10 ** (generator.uniform(*snr) / 20)
    if line < strengths.get("telephone", 0) - 1:
        samples = _telephoned(samples, rate, generator)
    return decode(samples * 10 ** (gain * GAIN * strengths.get("gain", 0) / 20), rate)


def _level(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(samples))))


def _filtered(samples: np.ndarray, rate: int, band: tuple[float, float], keep: bool) -> np.ndarray:
    points = fft.next_fast_len(len(samples), real=True)
    frequencies = fft.rfftfreq(points, 1 / rate)
    inside = (band[0] <= frequencies) & (frequencies <= band[1])
    return np.asarray(fft.irfft(fft.rfft(samples, points) * (inside == keep), points)[: len(samples)])


def _masked(samples: np.ndarray, rate: int, strength: float, generator: np.random.Generator) -> np.ndarray:
    seconds, bands, when, where = generator.random(4).tolist()
    seconds, bands = min(seconds * TIME_MASK * strength, 0.9), min(bands * FREQUENCY_MASK * strength, 0.9)
    low, high = 700 * ((1 + rate / 2 / 700) ** (where * (1 - bands) + np.array([0, bands])) - 1)
    samples = _filtered(samples, rate, (low, high), keep=False)
    start = int(when * (1 - seconds) * len(samples))
    samples[start : start + int(seconds * len(samples))] = 0
    return samples


def _telephoned(samples: np.ndarray, rate: int, generator: np.random.Generator) -> np.ndarray:
    """A narrow band, overdriven, with hiss, and with one packet of 20 ms in 30 lost."""
    drive = generator.uniform(1, 4) / max(float(np.abs(samples).max()), 1e-8)
    driven = np.tanh(samples * drive) / drive + generator.normal(0, 0.03 * _level(samples), len(samples))
    packet = max(rate // 50, 1)
    arrived = (generator.random(len(samples) // packet + 1) > 1 / 30).repeat(packet)[: len(samples)]
    return _filtered(driven * arrived, rate, TELEPHONE_BAND, keep=True)
