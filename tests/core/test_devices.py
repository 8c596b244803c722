import pytest
import torch

from gyrotrack import GyrotrackError
from gyrotrack.core.devices import pick_device


def test_a_gpu_is_used_only_when_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [str(pick_device(name)) for name in ("auto", "cpu", "cuda", "cuda:1")] == [
        "cpu",
        "cpu",
        "cuda",
        "cuda:1",
    ]
    with pytest.raises(GyrotrackError, match="cuda:2 is not available here"):
        pick_device("cuda:2")
