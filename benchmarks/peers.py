"""What a user would run instead of transferkit. Usage: peers.py TASK_FOLDER. Prints the test accuracy."""

import sys
from pathlib import Path

from harness import TRAINED


def expert(task: Path, epochs: int = 30, batch_size: int = 32) -> float:
    """A hand-tuned loop for characters: all of resnet18 at 64 px, AdamW, one cycle, random affine maps."""
    import timm
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    prepare = v2.Compose([v2.Resize((64, 64)), v2.PILToTensor()])
    jitter = v2.RandomAffine(12, translate=(0.1, 0.1), scale=(0.85, 1.15), shear=10, interpolation=2)
    training = list(datasets.ImageFolder(task / "train", prepare))
    classes = len({label for _, label in training})
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    network.to(device, memory_format=torch.channels_last)

    def forward(pictures: list[torch.Tensor]) -> torch.Tensor:
        batch = torch.stack(pictures).to(device, memory_format=torch.channels_last)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            return network((batch / 255 - 0.45) / 0.225)

    loader = torch.utils.data.DataLoader(training, batch_size, shuffle=True, drop_last=True, collate_fn=list)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs=epochs, steps_per_epoch=len(loader))
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
    for _ in range(epochs):
        for pairs in loader:
            labels = torch.tensor([label for _, label in pairs], device=device)
            optimizer.zero_grad()
            criterion(forward([jitter(picture) for picture, _ in pairs]), labels).backward()
            optimizer.step()
            cycle.step()
    print(TRAINED, flush=True)

    network.eval().requires_grad_(False)
    test = datasets.ImageFolder(task / "test", prepare)
    batches = torch.utils.data.DataLoader(test, 64)
    return sum(int((forward(list(images)).argmax(1).cpu() == labels).sum()) for images, labels in batches) / len(test)


def fastai(task: Path) -> float:
    """`fine_tune` for 3 epochs on convnext_tiny at 128 px, with the smallest validation set that it accepts."""
    from fastai.vision import all as vision

    data = vision.ImageDataLoaders.from_folder(
        task / "train",
        bs=32,
        seed=0,
        valid_pct=0.02,
        num_workers=0,
        item_tfms=vision.Resize(128),
        batch_tfms=vision.aug_transforms(),
    )
    learner = vision.vision_learner(data, "convnext_tiny.fb_in22k")
    with learner.no_logging(), learner.no_bar():
        learner.fine_tune(3, 2e-3)
        print(TRAINED, flush=True)
        test = data.test_dl(vision.get_image_files(task / "test"), with_labels=True)
        return float(vision.accuracy(*learner.get_preds(dl=test)))


# The best of an expert's loop, fastai and AutoGluon on each task.
BEST = {
    "digits-50": (expert, {"epochs": 100, "batch_size": 25}),
    "digits-500": (expert, {}),
    "digits-5000": (expert, {"epochs": 8, "batch_size": 64}),
    "letters-520": (expert, {}),
    "flowers-500": (fastai, {}),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    peer, settings = BEST[folder.name]
    print(peer(folder, **settings))
