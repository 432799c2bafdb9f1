"""A checkpoint gives back what was saved, or is refused."""

import copy
import signal
from contextlib import suppress

import pytest
import safetensors.torch
import torch

from tstm.core.errors import UserError
from tstm.tensors import checkpoint
from tstm.tensors.checkpoint import load_checkpoint, load_optimiser, save_checkpoint
from tstm.tensors.randomness import Randomness, seeded_weights


def test_nested_state_comes_back(tmp_path):
    kernel = torch.arange(48.0).view(2, 2, 3, 4).contiguous(memory_format=torch.channels_last)
    tensors = {"a": kernel, "shared": kernel, "a/b": torch.tensor(3), "empty": torch.zeros(0, 2)}
    tensors |= {"flags": torch.tensor([True, False]), "half": torch.ones(2).half()}
    plain = {0: [1, 2.5, None, "x", 2**100], "tensor": {"dict": True}}
    save_checkpoint(tmp_path / "file", {"tensors": tensors, "plain": plain})
    state = load_checkpoint(tmp_path / "file")
    assert state["plain"] == plain
    torch.testing.assert_close(state["tensors"], tensors, rtol=0, atol=0)


def test_names_that_join_to_the_same_path_stay_apart(tmp_path):
    state = {"a/b": torch.zeros(1), "a": {"b": torch.ones(1)}}
    save_checkpoint(tmp_path / "file", state)
    torch.testing.assert_close(load_checkpoint(tmp_path / "file"), state)


def test_no_flipped_bit_and_no_cut_gives_other_numbers_or_a_traceback(tmp_path):
    path, state = tmp_path / "file", {"weights": torch.arange(6.0).view(2, 3), "steps": 7}
    save_checkpoint(path, state)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(UserError, match="is damaged"):
            load_checkpoint(path)
        for bit in (1, 4, 16):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            with suppress(UserError):
                torch.testing.assert_close(load_checkpoint(path), state)


@pytest.mark.parametrize(("was", "now"), [(b"[2,3]", b"[3,2]"), (b"F32", b"I32")])
def test_a_changed_shape_or_type_is_damage(tmp_path, was, now):
    path = tmp_path / "file"
    save_checkpoint(path, {"weights": torch.ones(2, 3)})
    path.write_bytes(path.read_bytes().replace(was, now))
    with pytest.raises(UserError, match="is damaged"):
        load_checkpoint(path)


def test_missing_foreign_and_newer_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "file"
    with pytest.raises(UserError, match=r"missing.*Mend it"):
        load_checkpoint(path, "Mend it.")
    safetensors.torch.save_file({"weights": torch.ones(1)}, path)
    with pytest.raises(UserError, match="not a whole tstm checkpoint"):
        load_checkpoint(path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        save_checkpoint(path, {})
    with pytest.raises(UserError, match="Upgrade tstm"):
        load_checkpoint(path)


def test_a_restored_optimiser_takes_the_same_step_on_channels_last_weights(tmp_path):
    with seeded_weights(0):
        conv = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    pictures = Randomness(0).normal(2, 3, 5, 5)

    def step(network, optimiser):
        optimiser.zero_grad()
        network(pictures).square().sum().backward()
        optimiser.step()

    optimiser = torch.optim.Adam(conv.parameters(), fused=True)
    step(conv, optimiser)
    save_checkpoint(tmp_path / "file", optimiser.state_dict())
    twin = copy.deepcopy(conv)
    restored = torch.optim.Adam(twin.parameters(), fused=True)
    load_optimiser(restored, load_checkpoint(tmp_path / "file"))
    step(conv, optimiser)
    step(twin, restored)
    assert torch.equal(conv.weight, twin.weight)


def test_random_state_comes_back(tmp_path):
    random, other = Randomness(1), Randomness(2)
    random.normal(3), random.numpy.random()
    save_checkpoint(tmp_path / "file", random.state_dict())
    other.load_state_dict(load_checkpoint(tmp_path / "file"))
    assert torch.equal(random.normal(3), other.normal(3))
    assert random.numpy.random() == other.numpy.random()


@pytest.mark.filterwarnings("ignore")  # an interrupt may leave a file for the collector to close
def test_an_interrupt_while_loading_is_not_taken_for_damage(tmp_path):
    path = tmp_path / "state.safetensors"
    save_checkpoint(path, {"weights": [torch.zeros(3) for _ in range(300)]})
    before, interrupts = signal.signal(signal.SIGALRM, signal.default_int_handler), 0
    try:
        for attempt in range(1, 60):
            try:
                signal.setitimer(signal.ITIMER_REAL, attempt * 3e-4)
                for _ in range(20):
                    load_checkpoint(path)
            except KeyboardInterrupt:
                interrupts += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert interrupts > 30
