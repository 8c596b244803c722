import torch
from torch import nn

from gyrotrack.training.checkpoints import load_checkpoint, save_checkpoint
from gyrotrack.training.loop import seeded
from gyrotrack.training.muon import Muon

RATE = 1e-3  # the default of both


def network():
    with seeded(0):
        return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 6), nn.Tanh(), nn.Linear(6, 4))


def descend(model, optimizers, steps):
    for step in steps:
        x = torch.randn(64, 6, generator=torch.Generator().manual_seed(step))
        model.zero_grad()
        (model(x) - x[:, :4].square()).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()


def test_it_moves_matrices_as_torchs_muon_does_and_the_rest_as_adamw():
    ours, theirs, start = network(), network(), network()
    descend(ours, [Muon(ours.parameters(), 0.1)], range(5))
    matrices = [theirs[layer].weight for layer in (0, 2)]
    rest = [weight for weight in theirs.parameters() if not any(weight is each for each in matrices)]
    references = [
        torch.optim.Muon(matrices, RATE, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, RATE, weight_decay=0.1),
    ]
    descend(theirs, references, range(5))
    for one, other, first in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (one - other).norm() < 0.1 * (other - first).norm()  # torch's rounds to bfloat16


def test_it_resumes_from_a_checkpoint_exactly(tmp_path):
    unbroken = network()
    optimizer = Muon(unbroken.parameters(), 0.1)
    descend(unbroken, [optimizer], range(3))
    save_checkpoint(tmp_path / "state", 3, unbroken, optimizer)
    descend(unbroken, [optimizer], range(3, 6))

    resumed = network()
    optimizer = Muon(resumed.parameters(), 0.1)
    load_checkpoint(tmp_path / "state", resumed, optimizer)
    descend(resumed, [optimizer], range(3, 6))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
