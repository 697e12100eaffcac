"""Data that is not images, with a network and a method such as users write."""

import random

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Dataset

import nudg

SITES = ("a", "b", "c")
BRIEF = {"steps": 9, "eval_every": 4, "batch_size": 6, "nu_delay": 1, "device": "cpu"}


def readings(count=30, classes=3, width=6):
    """Features, labels and domains. Only the first features tell the class, and they are the smallest."""
    labels = np.tile(np.arange(count) % classes, len(SITES))
    features = np.random.default_rng(0).normal(0, 0.1, (len(labels), max(width, classes + 1)))
    features[np.arange(len(labels)), labels] += 1
    features[:, :classes] *= 1e-3
    features[:, classes:] = 1e4 * (1 + features[:, classes:])
    return features.astype(np.float32), labels, np.repeat(SITES, count)


class Waves(Dataset):
    """Two channels of 12 samples, whose level is the class. Its noise uses all three global generators."""

    def __init__(self, site, noise=0.0, count=30):
        self.labels, self.noise = np.arange(count) % 3, noise
        self.waves = torch.randn(count, 2, 12, generator=torch.Generator().manual_seed(ord(site))) / 4
        self.waves += torch.tensor([[2.0, 0.0], [0.0, 2.0], [-2.0, -2.0]])[self.labels, :, None]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        jitter = torch.randn(2, 12) + np.random.normal() + random.random()
        return self.waves[index] + self.noise * jitter, self.labels[index]


def waves(noise=0.0):
    return {site: Waves(site, noise) for site in SITES}


def make_network():
    layers = nn.Conv1d(2, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.AdaptiveAvgPool1d(1)
    return nn.Sequential(*layers, nn.Flatten())


class Damped(nudg.Method):
    name = "damped"

    class Settings(nudg.Method.Settings):
        damping: float = nudg.setting(0.0, "Weight of the squared logits", ge=0)

    def loss(self, features, batch):
        logits = self.network.head(features)
        return cross_entropy(logits, batch.labels) + self.settings.damping * logits.square().mean()
