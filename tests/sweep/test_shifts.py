"""Which device, workers and threads a sweep's commands get, on machines that are made up."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import toy

from tstm.cli.main import main
from tstm.core import resources
from tstm.sweep.grid import read_sweep
from tstm.sweep.machines import Machines
from tstm.sweep.plan import make_plan
from tstm.sweep.pools import Pool
from tstm.sweep.shifts import plan_shifts
from tstm.sweep.task import Place, child_environment
from tstm.tensors import cuda, device

SWEEP = f'tasks = ["{toy.TASK}"]\nseeds = {list(range(20))}\n'
PAPER = f'recipe = "paper"\n{SWEEP}'
MIXED = f"""{SWEEP}
[variants]
compact = {{}}
policy = {{ networks.trunk = "paper", view.centred = false }}
teacher = {{ segmenter.distil = true, segmenter.teacher.architecture = "paper" }}
"""


@pytest.fixture(autouse=True)
def sixteen_cores_and_two_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (cuda, device):
        monkeypatch.setattr(module, "compute_once", lambda _: None)
    monkeypatch.setattr("torch.mps.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    monkeypatch.setattr(resources, "usable_cores", lambda: 16)
    monkeypatch.setattr(resources, "available_memory", lambda: 10**12)


def shifts_of(text, **options):
    Path("own.toml").write_text(text)
    plan = make_plan(read_sweep("own.toml"), Path("out"), None)
    return plan_shifts(plan, Machines.choose(**options), sized=False)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (SWEEP, {}, ("cpu", 16, 1)),
        (SWEEP, {"threads": 4}, ("cpu", 4, 4)),
        (SWEEP, {"device": "cuda"}, ("cuda", 2, 8)),
        (SWEEP, {"device": "mps"}, ("mps", 1, 16)),
        (SWEEP, {"scheduler": "tls://127.0.0.1:1"}, ("cpu", 1, None)),
        (PAPER, {}, ("cuda", 2, 8)),
        (PAPER, {"workers": 4}, ("cuda", 4, 4)),
        (PAPER, {"threads": 3}, ("cuda", 2, 3)),
        (PAPER, {"scheduler": "tls://127.0.0.1:1"}, ("auto", 1, None)),
        (MIXED, {"device": "cpu"}, ("cpu", 16, 1)),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else str(value),
)
def test_a_gpu_takes_no_core_from_a_sweep(text, options, expected):
    (shift,) = shifts_of(text, **options)
    assert (shift.machines.device, shift.workers, shift.threads) == expected


def test_a_mixed_sweep_gives_each_command_its_own_device(capsys):
    cpu, gpu = shifts_of(MIXED)
    first, second = ({c.name: c.after for c in shift.commands} for shift in (cpu, gpu))
    assert len(first) == 40 and len(second) == 60
    assert all(after in first for after in first.values() if after)
    for name, after in second.items():
        assert after is None or after in (first if "-policy/" in name else second)
    assert main(["sweep", "own.toml", "--out", "out", "--dry-run"]) == 0
    staff = "16 CPU worker(s) of 1 thread(s), then 2 CUDA worker(s) of 8 thread(s)"
    assert staff in capsys.readouterr().out


def test_a_card_that_cannot_compute_gets_no_worker(monkeypatch):
    def compute_once(card):
        if card.index == 1:
            raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(cuda, "compute_once", compute_once)
    (shift,) = shifts_of(PAPER)
    assert (shift.machines.gpus, shift.workers, shift.threads) == (("5",), 1, 16)


def test_each_local_worker_gets_a_gpu_of_its_own():
    (shift,) = shifts_of(PAPER)
    place = Place(Path(), Path(), shift.threads, shift.machines.gpus)
    children = [child_environment({"OMP_NUM_THREADS": "1"}, place, worker) for worker in (0, 1)]
    assert [child["CUDA_VISIBLE_DEVICES"] for child in children] == ["5", "3"]
    assert children[0]["OMP_NUM_THREADS"] == "8"


@pytest.mark.parametrize(
    ("device", "slots", "threads"), [("auto", (1, {"GPU": 1}), 8), ("cpu", (10, {}), 1)]
)
def test_a_gpu_is_one_slot_with_all_of_its_workers_threads(device, slots, threads):
    workers = {"a": {"nthreads": 8, "resources": {"GPU": 1}}, "b": {"nthreads": 2, "resources": {}}}
    pool = Pool(SimpleNamespace(scheduler_info=lambda n_workers: {"workers": workers}), device)
    assert (pool.slots(), pool.threads()) == (slots, threads)
