"""The peer of `transferkit serve`: a FastAPI handler that calls a run's network in eager PyTorch."""

import sys

import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

import transferkit as tk

run, app = tk.load(sys.argv[1], device="cpu"), FastAPI()
network, size = torch.nn.Sequential(run.predictor.backbone, run.predictor.head), run.predictor.size


@app.get("/health")
def health() -> None: ...


@app.post("/predict")
def predict(file: UploadFile) -> dict[str, object]:
    pixels = np.array(Image.open(file.file).convert("RGB").resize((size, size)))
    with torch.inference_mode():
        scores = network(torch.from_numpy(pixels).permute(2, 0, 1)[None])
    return {"predictions": [{"label": run.classes[int(scores.argmax())]}]}


uvicorn.run(app, port=int(sys.argv[3]), log_level="warning")
