"""The loop that the trainer is compared with: E2D as a notebook would write it.

timm on three channels, JPEG files decoded, cropped and augmented in DataLoader workers, and
autocast on a GPU.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

import ctprep

MEAN, STD = np.float32([0.485, 0.456, 0.406]) * 255, np.float32([0.229, 0.224, 0.225]) * 255


class JpegSlices(Dataset):
    """The store's kept slices, read from their source files. The boxes come ready made."""

    def __init__(self, store: ctprep.Store, size: int) -> None:
        self.size = size
        self.slices = [
            (str(Path(scan.entry.source, name)), box, float(scan.label == "positive"))
            for scan in store
            for name, box in list(zip(scan.files, scan.boxes, strict=True))[slice(*scan.window)]
        ]

    def __len__(self) -> int:
        return len(self.slices)

    def grey(self, item: int) -> np.ndarray:
        path, (top, bottom, left, right), _ = self.slices[item]
        image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        return cv2.resize(image[top:bottom, left:right], (self.size, self.size))

    def __getitem__(self, item: int) -> tuple[torch.Tensor, float]:
        rng, size, image = np.random.default_rng(), self.size, self.grey(item)
        if rng.random() < 0.5:
            image = cv2.flip(image, 1)
        if rng.random() < 0.5:
            centre = (size / 2, size / 2)
            matrix = cv2.getRotationMatrix2D(centre, rng.uniform(-30, 30), rng.uniform(0.8, 1.2))
            matrix[:, 2] += rng.uniform(-0.2, 0.2, 2) * size
            image = cv2.warpAffine(image, matrix, (size, size), borderMode=cv2.BORDER_REFLECT)
        if rng.random() < 0.5:
            image = cv2.addWeighted(image, rng.uniform(0.8, 1.2), image, 0, rng.uniform(-51, 51))
        if rng.random() < 0.2:
            for top, left in rng.integers(size - 8, size=(8, 2)):
                image[top : top + 8, left : left + 8] = 0
        colour = (image - MEAN[:, None, None]) / STD[:, None, None]
        return torch.from_numpy(colour), self.slices[item][2]


def plain_model(backbone: str) -> nn.Module:
    features = timm.create_model(backbone, num_classes=0, drop_path_rate=0.2)
    return nn.Sequential(features, nn.Linear(features.num_features, 224), nn.Linear(224, 1))


def plain_steps(
    store: ctprep.Store, backbone: str, size: int, batch: int, device: torch.device
) -> Iterator[None]:
    cuda = device.type == "cuda"
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)
    dataset = JpegSlices(store, size)
    workers = min(8, len(os.sched_getaffinity(0)))
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**7)
    loader = DataLoader(dataset, batch, sampler=sampler, num_workers=workers, pin_memory=cuda)
    model = plain_model(backbone).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, weight_decay=5e-4)
    for images, labels in loader:
        images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=cuda):
            loss = nn.functional.binary_cross_entropy_with_logits(
                model(images)[:, 0], labels.float()
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield
