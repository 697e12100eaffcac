"""What nudg's speed is measured against: ImageFolder, DataLoader, Pillow transforms, default Adam and
torch.svd, in float32 and uncompiled. It borrows nudg's splits and SWAD, so both do the same work."""

import copy
import json
import sys
from pathlib import Path

import timm
import torch
from timing import seconds_a_step
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nudg import SWAD
from nudg.data.splits import domainbed_permutation

NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
NU, NU_DELAY = 0.01, 100


class Baseline:
    def __init__(self, data, target, backbone, image_size, device, workers, batch_size=32, lr=5e-5):
        self.backbone, self.device, self.workers = backbone, device, workers
        self.batch_size, self.lr = batch_size, lr
        augmented = transforms.Compose(
            [
                transforms.RandomResizedCrop(image_size, scale=(0.7, 1.0)),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
                transforms.RandomGrayscale(),
                *NORMALISE,
            ]
        )
        plain = transforms.Compose([transforms.Resize((image_size, image_size)), *NORMALISE])
        self.train, self.validation = [], []
        for index, folder in enumerate(sorted(Path(data).iterdir())):
            images = ImageFolder(folder, plain)
            order = domainbed_permutation(len(images), 0, index).tolist()
            cut = int(len(images) * 0.2)
            if folder.name == target:
                self.target = Subset(images, order[cut:])
            else:
                self.train.append(Subset(ImageFolder(folder, augmented), order[cut:]))
                self.validation.append(Subset(images, order[:cut]))

    def throughput(self, steps, warm_up):
        # The loader must still be fetching when the clock stops, or its work would go uncounted.
        updates = self._updates(self._model(), 10 * (steps + warm_up) + 100, nu_after=-1)
        return {"seconds": seconds_a_step(lambda: next(updates), steps, warm_up, self.device)}

    def comparison(self, steps, eval_every):
        """Two trainings, without and with NU, each of which gives a best checkpoint and a SWAD model."""
        accuracies = {}
        for suffix, nu_after in (("", steps), ("-nu", NU_DELAY)):
            model = self._model()
            swad, best, best_accuracy = SWAD(model), None, -1
            for step in self._updates(model, steps, nu_after):
                swad.update()
                if step % eval_every == 0:
                    loss, accuracy = self._score(model, self.validation)
                    swad.observe(loss)
                    if accuracy > best_accuracy:
                        best, best_accuracy = copy.deepcopy(model), accuracy
            averaged = swad.averaged_model()
            self._score(averaged, self.validation)
            for name, chosen in (("erm", best), ("swad", averaged)):
                accuracies[name + suffix] = self._score(chosen, [self.target])[1]
        return accuracies

    @torch.no_grad()
    def predict(self, images=None):
        """Label the target's folder, or its first images."""
        folder, model = self.target.dataset, self._model().eval()
        batches = self._loader(Subset(folder, range(images or len(folder))), batch_size=64)
        found = [model(batch.to(self.device)).softmax(1).max(1) for batch, _ in batches]
        return {"predictions": [label for _, labels in found for label in labels.tolist()]}

    def _model(self):
        torch.manual_seed(0)
        backbone = timm.create_model(self.backbone, pretrained=True, num_classes=0)
        head = nn.Linear(backbone.num_features, len(self.target.dataset.classes))
        return nn.Sequential(backbone, head).to(self.device)

    def _loader(self, images, **batching):
        return DataLoader(images, num_workers=self.workers, pin_memory=self.device == "cuda", **batching)

    def _updates(self, model, steps, nu_after):
        optimizer = torch.optim.Adam(model.parameters(), lr=self.lr)
        joined = ConcatDataset(self.train)
        draws = [
            end - 1 - torch.randint(len(part), (steps, self.batch_size))
            for end, part in zip(joined.cumulative_sizes, self.train, strict=True)
        ]
        batches = self._loader(joined, batch_sampler=torch.cat(draws, 1).tolist())
        for step, (images, labels) in enumerate(batches):
            model.train()
            for module in model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
            features = model[0](images.to(self.device))
            loss = cross_entropy(model[1](features), labels.to(self.device))
            if step > nu_after:
                loss = loss + NU * torch.svd(features).S.sum() / len(features)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield step

    @torch.no_grad()
    def _score(self, model, datasets):
        """The loss and the accuracy, averaged over the datasets."""
        model.eval()
        totals = torch.zeros(2, device=self.device)
        for dataset in datasets:
            for images, labels in self._loader(dataset, batch_size=128):
                logits, labels = model(images.to(self.device)), labels.to(self.device)
                sums = [cross_entropy(logits, labels, reduction="sum"), (logits.argmax(1) == labels).sum()]
                totals += torch.stack(sums) / len(dataset)
        return (totals / len(datasets)).tolist()


if __name__ == "__main__":
    work, setup, options = sys.argv[1], *map(json.loads, sys.argv[2:])
    print(json.dumps(getattr(Baseline(**setup), work)(**options)))
