"""The stand-in device is as strict as a real one, and xcl's plumbing suits both."""

import pytest
import torch
from pretend import FAR, HOST, Pretend

from xcl.core.device import pick_device, seeded, send


def test_it_is_the_default_and_refuses_what_a_gpu_refuses():
    with Pretend() as pretend:
        there = torch.ones(3, device=pick_device())
        assert (there[1:] * 2).device == FAR and there.cpu().device == HOST
        mistakes = [lambda: there + torch.ones(3), lambda: torch.ones(3)[there.long()]]
        for mistake in [*mistakes, there.numpy, there.double, lambda: there.to(torch.float64)]:
            with pytest.raises((RuntimeError, TypeError)):
                mistake()
        assert float(there[there.argmax()]) == 1 and there[[0, 1]].device == FAR
    assert pretend.waits == 4


def test_a_copy_that_is_not_waited_for_comes_late():
    with Pretend():
        there = send(torch.ones(3), FAR)
        early = there.to("cpu", non_blocking=True)
        assert early.tolist() != [1, 1, 1]
        assert send(there, HOST).tolist() == early.tolist() == [1, 1, 1]


def test_a_device_has_its_own_generator_which_is_seeded_and_handed_back(device):
    def drawn(where):
        with seeded(0):
            return torch.rand(3, device=where).tolist()

    module = torch.get_device_module(device.type)
    before = module.get_rng_state()
    assert drawn(device) == drawn(device) != drawn("cpu")
    assert torch.equal(module.get_rng_state(), before)
