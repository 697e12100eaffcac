"""MTL, marginal transfer learning: the head is told what its domain looks like."""

import torch
from torch import Tensor, nn

from nudg.base.schema import Choice, setting
from nudg.methods.erm import domain_losses
from nudg.methods.method import Batch, Method
from nudg.models.networks import MarginalNetwork


class MTL(Method):
    """Give the head the mean features of the domain, which at prediction is the batch.

    The code behind the published row overwrote that mean with noise.
    """

    name = "mtl"
    paper = "Blanchard et al., JMLR 2021"
    network_type = MarginalNetwork
    embeddings: Tensor

    class Settings(Method.Settings):
        mtl_ema: float = setting(
            0.99, "Weight of the newest batch mean", Choice(0.5, 0.9, 0.99, 1.0), gt=0, le=1
        )

    def setup(self) -> None:
        self.embeddings = nn.Buffer(torch.zeros(self.context.facts.domains, self.network.featurizer.width))

    def objective(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.inputs)
        by_domain = batch.by_domain(features)
        embeddings = torch.lerp(self.embeddings, by_domain.mean(1), self.settings.mtl_ema)
        self.embeddings = embeddings.detach()
        logits = self.network.head(torch.cat([by_domain, embeddings[:, None].expand_as(by_domain)], 2))
        # The loss is a sum over domains, so the penalty is scaled to match.
        penalty = batch.domains * self.penalty(features, batch)
        return domain_losses(logits.flatten(0, 1), batch).sum() + penalty
