"""Small sets of clips and texts, and small networks for them."""

import csv
import string
from pathlib import Path

import numpy as np
import soundfile
import tokenizers
import torch
import transformers

PITCHES = {"low": 300, "middle": 900, "high": 2_400}
TOPICS = {
    "food": ["bread", "soup", "apple", "cheese", "rice", "onion"],
    "sport": ["goal", "match", "team", "referee", "league", "coach"],
    "weather": ["rain", "cloud", "storm", "frost", "wind", "sunny"],
}
FILLER = ["the", "a", "today", "very", "we", "saw", "and", "with", "near", "some"]
SPECTROGRAM = {"backbone": "spectrogram:test_resnet", "pretrained": False, "size": 32, "device": "cpu"}

_BLOCKS = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
_WAVES = {**_BLOCKS, "conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
_WORDS = {**_BLOCKS, "vocab_size": 200, "max_position_embeddings": 66, "pad_token_id": 0}
_WHISPER = {"d_model": 32, "encoder_layers": 3, "decoder_layers": 1, "vocab_size": 60, "pad_token_id": 0}
_WHISPER |= {f"{side}_{name}": 4 for side in ("encoder", "decoder") for name in ("attention_heads", "ffn_dim")}
HEARING = {
    "whisper": _WHISPER,
    "wav2vec2": _WAVES,
    "hubert": {**_WAVES, "do_stable_layer_norm": True, "feat_extract_norm": "layer"},
    "wavlm": _WAVES,
    "audio-spectrogram-transformer": {**_BLOCKS, "max_length": 96, "num_mel_bins": 36},
}
READING = {
    "bert": _WORDS,
    "distilbert": {"dim": 32, "n_layers": 3, "n_heads": 2, "hidden_dim": 48, "vocab_size": 200},
    "roberta": _WORDS,
    "mpnet": _WORDS,
    "modernbert": {**_WORDS, "local_attention": 8, "global_attn_every_n_layers": 2},
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 2, "vocab_size": 200},
}


def write_model(folder, family):
    settings = {**HEARING, **READING, "albert": {**_WORDS, "embedding_size": 16}}[family]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **settings))
    model.save_pretrained(folder)
    if family not in HEARING:
        words = [*FILLER, *(word for own in TOPICS.values() for word in own), *string.ascii_lowercase]
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words, *(f"##{each}" for each in string.ascii_lowercase)]
        numbers = {piece: at for at, piece in enumerate(dict.fromkeys(pieces))}
        tokenizers.BertWordPieceTokenizer(numbers).save(str(folder / "tokenizer.json"))
    return folder


def tone(pitch, seconds, rate, generator, noise=0.02):
    times = np.arange(round(seconds * rate)) / rate
    wave = generator.uniform(0.2, 0.5) * np.sin(2 * np.pi * pitch * generator.uniform(0.97, 1.03) * times)
    return (wave + generator.normal(0, noise, len(times))).astype(np.float32)


def tones(per_class, seed=0, rate=8_000, pitches=PITCHES):
    """Pairs of samples and rate, of unequal length, and their labels."""
    generator, labels = np.random.default_rng(seed), list(pitches) * per_class
    return [(tone(pitches[name], generator.uniform(0.2, 0.9), rate, generator), rate) for name in labels], labels


def write_clips(folder, clips, labels):
    paths = [Path(folder, label, f"{row}.wav") for row, label in enumerate(labels)]
    for path, clip in zip(paths, clips, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, *clip)
    return paths


def sentence(topics, generator):
    words = [word for topic in topics for word in generator.choice(TOPICS[topic], 3)]
    return " ".join(generator.permutation([*words, *generator.choice(FILLER, generator.integers(3, 12))]))


def sentences(per_class, seed=0):
    generator, labels = np.random.default_rng(seed), list(TOPICS) * per_class
    return [sentence([name], generator) for name in labels], labels


def write_rows(path, /, encoding="utf-8", delimiter=",", **columns):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
    return path
