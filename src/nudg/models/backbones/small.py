"""The built-in backbones: two small convolutional networks for tiny images, and none at all."""

from torch import nn

from nudg.models.backbones.backbone import Backbone, BackboneConfig

# For inputs that are features already.
NO_BACKBONE = "none"
# The channels and stride of each convolution. `mnist-cnn` is DomainBed's MNIST network.
SMALL_NETWORKS = {
    "small-cnn": [(16, 2), (32, 1), (32, 2), (64, 2)],
    "mnist-cnn": [(64, 1), (128, 2), (128, 1), (128, 1)],
}
NAMES = (*SMALL_NETWORKS, NO_BACKBONE)


def build(name: str) -> Backbone:
    if name == NO_BACKBONE:
        return Backbone(BackboneConfig(name, "nudg"), nn.Identity(), [])
    blocks, channels = [], 3
    for width, stride in SMALL_NETWORKS[name]:
        convolution = nn.Conv2d(channels, width, 3, stride, 1)
        blocks.append(nn.Sequential(convolution, nn.ReLU(), nn.GroupNorm(8, width)))
        channels = width
    body = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    backbone_config = BackboneConfig(name, "nudg", mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0), licence="MIT")
    return Backbone(backbone_config, body, [str(index) for index in range(len(blocks))])
