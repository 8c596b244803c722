"""Published taggers, from their authors' packages, as modules from gyrotrack's clouds to logits.

They need `pip install --no-deps weaver-core lgatr`. Each gets the very features that our taggers get, and
four-momenta where it uses them. The sizes are small, so that one core can train them to convergence.
"""

import torch
from torch import nn

from gyrotrack.jets.networks.transformer import PAIR_INPUTS

MOMENTUM_UNIT_GEV = 20.0  # L-GATr's, for jets


class Peer(nn.Module):
    learning_rate = 3e-3

    def __init__(self, inputs):
        super().__init__()
        self.columns = [list(inputs.features).index(name) for name in PAIR_INPUTS]
        self.centre, self.factor = torch.tensor(inputs.scaling[self.columns]).T

    def forward(self, clouds):
        features = clouds.features
        filled = torch.arange(features.shape[1]) < clouds.counts[:, None]
        log_pt, eta, phi = (features[..., self.columns] / self.factor + self.centre).unbind(-1)
        direction = torch.stack([phi.cos(), phi.sin(), eta.sinh(), eta.cosh()], -1)
        momenta = direction * (log_pt.exp() * filled)[..., None]  # massless, with the jet along x
        return self.logits(features, momenta, torch.stack([eta, phi], -1), filled).float()


class ParticleNetLite(Peer):
    """The authors' own small variant (Qu and Gouskos 2020, section 3)."""

    learning_rate = 1e-2

    def __init__(self, inputs, classes):
        from weaver.nn.model.ParticleNet import ParticleNet

        super().__init__(inputs)
        self.net = ParticleNet(len(inputs.features), classes, use_fusion=False, trim=False)
        self.net.to(memory_format=torch.channels_last)

    def logits(self, features, momenta, angles, filled):
        return self.net(angles.mT, features.mT, filled[:, None])


class ParticleTransformer(Peer):
    """Its authors publish no small variant. This has a quarter of the widths, and 3 + 1 blocks for 8 + 2."""

    def __init__(self, inputs, classes):
        from weaver.nn.model.ParticleTransformer import ParticleTransformer

        super().__init__(inputs)
        sizes = {"embed_dims": (32, 128, 32), "pair_embed_dims": (16, 16), "num_heads": 4, "num_layers": 3}
        steady = {"dropout": 0, "attn_dropout": 0, "activation_dropout": 0}
        self.net = ParticleTransformer(
            len(inputs.features), classes, **sizes, num_cls_layers=1, block_params=steady, trim=False
        )

    def logits(self, features, momenta, angles, filled):
        return self.net(features.mT, momenta.mT, filled[:, None])


class LGATrSlim(Peer):
    """The authors' economical variant, with tokens for the time and beam axes, and the mean over particles."""

    def __init__(self, inputs, classes):
        from lgatr.nets.slim import LGATrSlim

        super().__init__(inputs)
        channels = {"in_v_channels": 1, "hidden_v_channels": 8, "out_v_channels": 0}
        channels |= {
            "in_s_channels": len(inputs.features),
            "hidden_s_channels": 32,
            "out_s_channels": classes,
        }
        self.net = LGATrSlim(num_blocks=3, num_heads=4, **channels)
        self.axes = torch.tensor([[1.0, 0, 0, 0], [1, 0, 0, 1], [1, 0, 0, -1]])

    def logits(self, features, momenta, angles, filled):
        extra = len(self.axes)
        vectors = torch.cat(
            [self.axes.expand(len(filled), -1, -1), momenta.roll(1, -1) / MOMENTUM_UNIT_GEV], 1
        )
        scalars, seen = (
            nn.functional.pad(features, (0, 0, extra, 0)),
            nn.functional.pad(filled, (extra, 0), value=True),
        )
        _, each = self.net(vectors[:, :, None], scalars, attn_mask=seen[:, None, None])
        return (each[:, extra:] * filled[..., None]).sum(1) / filled.sum(1, keepdim=True)


PEERS = {"ParticleNet-Lite": ParticleNetLite, "ParT-small": ParticleTransformer, "L-GATr-slim": LGATrSlim}
