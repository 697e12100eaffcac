"""SWAD-NU in plain PyTorch: ImageFolder, DataLoader, Pillow transforms, default Adam and torch.svd.

It is what nudg's speed is measured against. It borrows nudg's splits and SWAD, so both do the same work.
"""

import argparse
import json
import time
from pathlib import Path

import timm
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nudg import SWAD
from nudg.data.splits import domainbed_permutation

NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


def load_splits(data, target, size):
    augmented = transforms.Compose(
        [
            transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
            transforms.RandomHorizontalFlip(),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(),
            *NORMALISE,
        ]
    )
    plain = transforms.Compose([transforms.Resize((size, size)), *NORMALISE])
    train, validation, held_out = [], [], None
    for index, folder in enumerate(sorted(data.iterdir())):
        images = ImageFolder(folder, plain)
        order = domainbed_permutation(len(images), 0, index).tolist()
        cut = int(len(images) * 0.2)
        if folder.name == target:
            held_out = Subset(images, order[cut:])
        else:
            train.append(Subset(ImageFolder(folder, augmented), order[cut:]))
            validation.append(Subset(images, order[:cut]))
    return train, validation, held_out


@torch.no_grad()
def score(model, datasets, workers):
    """The loss and the accuracy, averaged over the datasets."""
    model.eval()
    totals = torch.zeros(2)
    for dataset in datasets:
        for images, labels in DataLoader(dataset, 128, num_workers=workers):
            logits = model(images)
            sums = [cross_entropy(logits, labels, reduction="sum"), (logits.argmax(1) == labels).sum()]
            totals += torch.stack(sums) / len(dataset)
    return (totals / len(datasets)).tolist()


def training_steps(model, train, options, steps, workers):
    """Yield after each update."""
    optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)
    starts = torch.tensor([0, *map(len, train)]).cumsum(0)
    batches = [
        torch.cat(
            [
                start + torch.randint(len(part), (options.batch_size,))
                for start, part in zip(starts, train, strict=False)
            ]
        ).tolist()
        for _ in range(steps)
    ]
    loader = DataLoader(torch.utils.data.ConcatDataset(train), batch_sampler=batches, num_workers=workers)
    for step, (images, labels) in enumerate(loader):
        model.train()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        features = model[0](images)
        loss = cross_entropy(model[1](features), labels)
        if step > 100:
            loss = loss + 0.01 * torch.svd(features).S.sum() / len(features)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield step


def best_worker_count(model, train, options):
    def seconds(workers):
        # The loader must still be fetching when the clock stops, or its work would go uncounted.
        steps = training_steps(model, train, options, 100, workers)
        times = [time.perf_counter() for _ in zip(range(14), steps, strict=False)]
        return times[-1] - times[3]

    return min(range(torch.get_num_threads() + 1), key=seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name in ("--target", "--backbone"):
        parser.add_argument(name, required=True)
    for name in ("--image-size", "--batch-size", "--steps", "--eval-every"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--workers", type=int, help="Without it, only find and print the best count.")
    options = parser.parse_args()

    torch.manual_seed(0)
    train, validation, held_out = load_splits(options.data, options.target, options.image_size)
    backbone = timm.create_model(options.backbone, pretrained=True, num_classes=0)
    model = nn.Sequential(backbone, nn.Linear(backbone.num_features, len(held_out.dataset.classes)))
    if options.workers is None:
        print(json.dumps({"workers": best_worker_count(model, train, options)}))
        return

    swad = SWAD(model)
    for step in training_steps(model, train, options, options.steps, options.workers):
        swad.update()
        if step % options.eval_every == 0:
            swad.observe(score(model, validation, options.workers)[0])
    averaged = swad.averaged_model()
    accuracies = [score(averaged, datasets, options.workers)[1] for datasets in (validation, [held_out])]
    print(
        json.dumps({"validation_accuracy": accuracies[0], "target_accuracy": {options.target: accuracies[1]}})
    )


if __name__ == "__main__":
    main()
