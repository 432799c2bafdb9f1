"""The choice of device, on machines whose CUDA and MPS are stand-ins."""

import json
import logging
import warnings
from types import SimpleNamespace

import pytest
import torch
import toy

from tstm.cli.main import main
from tstm.core.errors import UserError
from tstm.tensors.device import has_room, pick_device

# The first two are torch's own words.
FAULTS = [
    (
        "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU",
        "driver is too old",
        "to 580 or newer",
    ),
    (
        "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors",
        "does not support the GPU",
        "+cu126 --index-url",
    ),
    ("CUDA error: out of memory\nMore lines", "out of memory", "what holds the GPU"),
    ("CUDA unknown error", "CUDA unknown error", "nvidia-smi"),
]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Two cards and MPS. They compute on the CPU, or raise `failure`."""
    state, ones = SimpleNamespace(failure=None, used=[], current=None), torch.ones

    def ones_anywhere(*shape, device="cpu", **options):
        if torch.device(device).type in ("cuda", "mps"):
            state.used.append(str(device))
            if state.failure:
                warnings.warn("Several\nlines from torch", stacklevel=1)
                raise RuntimeError(state.failure)
            device = "cpu"
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch, "ones", ones_anywhere)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: setattr(state, "current", device))
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("TSTM_RENDER_GPU", "")
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return state


def test_compact_networks_take_the_cpu_and_never_touch_cuda(machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: pytest.fail("CUDA was asked"))
    assert pick_device("auto", False) == pick_device("cpu", True) == torch.device("cpu")
    assert not machine.used


def test_large_networks_take_cuda_once_it_has_computed(machine):
    assert (pick_device("auto", True), machine.used) == (torch.device("cuda"), ["cuda"])


def test_a_numbered_gpu_becomes_the_current_one(machine):
    assert pick_device("cuda:1", False) == machine.current == torch.device("cuda", 1)
    assert machine.used == ["cuda:1"]


def test_mps_is_used_only_when_named(machine, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setenv("PATH", "")
    with caplog.at_level(logging.INFO, "tstm"):
        assert pick_device("auto", True).type == "cpu"
    assert caplog.messages == ["No NVIDIA driver was found, so the CPU is used."]
    assert pick_device("mps", True).type == "mps"
    machine.failure = "MPS backend out of memory"
    with pytest.warns(UserWarning), pytest.raises(UserError, match="out of memory"):
        pick_device("mps", True)


@pytest.mark.parametrize(("failure", "cause", "fix"), FAULTS)
def test_a_gpu_that_cannot_start_leaves_auto_the_cpu(machine, caplog, recwarn, failure, cause, fix):
    machine.failure = failure
    assert pick_device("auto", True).type == "cpu"
    (line,) = caplog.text.splitlines()
    assert cause in line and fix in line
    assert not recwarn


@pytest.mark.parametrize(("failure", "cause", "fix"), FAULTS)
def test_named_it_is_refused_and_doctor_says_the_same(
    machine, tmp_path, capsys, failure, cause, fix
):
    machine.failure = failure
    assert main([*toy.SMOKE, "--device", "cuda", "--out", str(tmp_path / "run")]) == 2
    refusal = capsys.readouterr().err
    assert cause in refusal and fix in refusal
    assert not (tmp_path / "run").exists()

    assert main(["doctor", "--json"]) == 0
    (check,) = (c for c in json.loads(capsys.readouterr().out)["checks"] if c["name"] == "device")
    assert check["status"] == "warning"
    assert cause in check["found"] and fix in check["fix"]


@pytest.mark.parametrize(
    ("cards", "built", "name", "message"),
    [
        (2, True, "cuda:2", "sees 2 GPU.*up to cuda:1"),
        (0, False, "cuda", "is a CPU build.*cu130"),
        (0, True, "cuda", "CUDA_VISIBLE_DEVICES=''"),
        *((2, True, name, "cuda:N") for name in ("cuda:-1", "cuda:x", "cuda:256", "mps:1")),
    ],
)
def test_a_device_that_is_not_there_is_refused(machine, monkeypatch, cards, built, name, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    with pytest.raises(UserError, match=message):
        pick_device(name, True)


def test_what_an_earlier_stage_cached_does_not_keep_the_replay_off_the_gpu(monkeypatch):
    held = [13e9]
    monkeypatch.setattr(torch.cuda, "empty_cache", held.clear)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (24e9 - sum(held), 24e9))
    assert has_room(torch.device("cuda"), int(12.8e9))
    assert not has_room(torch.device("cuda"), int(20e9))
