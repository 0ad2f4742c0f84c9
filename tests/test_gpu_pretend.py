"""The stand-in device is as strict as a real one, and xcl's plumbing suits both."""

import pytest
import torch
from pretend import FAR, HOST, Pretend

from xcl import InputError
from xcl.core.device import pick_device, seeded, send
from xcl.explain.outputs import ONE_CLASS, SEVERAL_LABELS


def test_it_is_the_default_and_refuses_what_a_gpu_refuses():
    with Pretend() as pretend:
        there = torch.ones(3, device=pick_device())
        assert (there[1:] * 2).device == FAR and there.cpu().device == HOST
        mistakes = [lambda: there + torch.ones(3), lambda: torch.ones(3)[there.long()]]
        for mistake in [*mistakes, there.numpy, there.double, lambda: there.to(torch.float64)]:
            with pytest.raises((RuntimeError, TypeError)):
                mistake()
        assert float(there[there.argmax()]) == 1 and there[[0, 1]].device == FAR
    assert pretend.waits == 5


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


@pytest.mark.parametrize("fault", ["kernels", "driver"])
def test_a_gpu_that_cannot_compute_is_passed_over_or_refused(fault):
    with seeded(0):
        expected = torch.rand(3).tolist()
    with Pretend(fault=fault):
        assert pick_device() == HOST
        with pytest.raises(InputError, match="try 'cpu'"):
            pick_device("mps")
        with seeded(0):
            assert torch.rand(3, device=pick_device("cpu")).tolist() == expected


def test_classes_may_be_32_bit_as_numpy_1_makes_them_on_windows():
    logits, classes = torch.zeros(1, 2), torch.tensor([[1]], dtype=torch.int32)
    assert ONE_CLASS.slopes(logits, classes).tolist() == [[[-1, 1]]]
    assert SEVERAL_LABELS.slopes(logits, classes).tolist() == [[[0, 1]]]
