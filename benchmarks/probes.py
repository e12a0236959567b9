"""The usual quick route for sound and text: stock Transformers embeddings or TF-IDF, then scikit-learn.

Usage: probes.py TASK_FOLDER PEER. Prints the test scores, and the seconds that predicting took.
"""

import csv
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import TRAINED

Encoder = Callable[[list[str]], Any]


def whisper() -> Encoder:
    """whisper-tiny's encoder on each clip padded to 30 s, averaged over the clip's own frames."""
    import soundfile
    import torch
    import torchaudio
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    network = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.requires_grad_(False).to(device)

    def encode(paths: list[str]) -> Any:
        rows = []
        for path in paths:
            samples, rate = soundfile.read(path, dtype="float32")
            samples = torchaudio.functional.resample(torch.from_numpy(samples), rate, 16_000).numpy()
            mel = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
            rows.append(network(mel.to(device)).last_hidden_state[0, : len(samples) // 320 + 1].mean(0))
        return torch.stack(rows).cpu().numpy()

    return encode


def minilm() -> Encoder:
    """all-MiniLM-L6-v2 on batches of 32, averaged over the tokens."""
    import torch
    import transformers

    name, device = "sentence-transformers/all-MiniLM-L6-v2", "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModel.from_pretrained(name).requires_grad_(False).to(device)

    def encode(texts: list[str]) -> Any:
        rows = []
        for start in range(0, len(texts), 32):
            tokens = tokenizer(texts[start : start + 32], padding=True, truncation=True, return_tensors="pt").to(device)
            shares = tokens.attention_mask / tokens.attention_mask.sum(1, keepdim=True)
            rows.append(torch.einsum("bt,btc->bc", shares, network(**tokens).last_hidden_state))
        return torch.cat(rows).cpu().numpy()

    return encode


def location(task: Path, split: str) -> Path:
    return task / split if (task / split).is_dir() else task / f"{split}.csv"


def read(place: Path) -> tuple[list[str], list[str]]:
    if place.is_dir():
        paths = sorted(place.glob("*/*"))
        return list(map(str, paths)), [path.parent.name for path in paths]
    with place.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [row.get("text") or str(place.parent / row["path"]) for row in rows], [row["label"] for row in rows]


def model_of(peer: str) -> Any:
    from sklearn import feature_extraction, linear_model, pipeline, preprocessing, svm

    if peer == "tfidf":
        pieces = feature_extraction.text.TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5))
        return pipeline.make_pipeline(pieces, svm.LinearSVC())
    steps = preprocessing.FunctionTransformer(ENCODERS[peer]()), preprocessing.StandardScaler()
    return pipeline.make_pipeline(*steps, linear_model.LogisticRegression(max_iter=2_000))


ENCODERS = {"whisper": whisper, "minilm": minilm}
PEERS = {"spoken-digits": ["whisper"], "sounds-160": ["whisper"], "spam-500": ["tfidf", "minilm"]}
"""The ratios are to the last."""

if __name__ == "__main__":
    from sklearn import metrics

    folder, model = Path(sys.argv[1]), model_of(sys.argv[2])
    model.fit(*read(location(folder, "train")))
    print(TRAINED, flush=True)
    inputs, labels = read(location(folder, "test"))
    started = time.perf_counter()
    answers = model.predict(inputs)
    found = {"seconds": time.perf_counter() - started, "accuracy": metrics.accuracy_score(labels, answers)}
    print(json.dumps(found | {"macro_f1": metrics.f1_score(labels, answers, average="macro")}))
