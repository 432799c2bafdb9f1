"""tstm doctor on a sound machine, and on one that lacks things."""

import importlib.util
import json

import torch
from env_samples import numbered_videos

import tstm
from tstm.cli.main import main
from tstm.core import resources


def test_a_machine_without_data_is_ready_and_told_how_to_fetch_it(capsys):
    assert main(["doctor", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    checks = {check["name"]: check for check in result["checks"]}
    assert result["ok"]
    assert " ".join(checks) == "versions rendering device memory disk data suites extras"
    assert checks["data"]["status"] == "warning"
    assert checks["data"]["fix"].endswith("tstm data get dmcgb")


def test_each_lack_comes_with_its_fix(tmp_path, monkeypatch):
    find_spec, absent = importlib.util.find_spec, ("onnx", "dm_control", "metaworld")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n in absent else find_spec(n)
    )
    monkeypatch.setattr(resources, "available_memory", lambda: 2e9)
    monkeypatch.setattr(resources, "free_disk", lambda _: 3e8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    checks = {check.name: check for check in tstm.doctor(numbered_videos(tmp_path))}
    expected = {
        "device": ("torch sees no GPU", "CUDA build"),
        "memory": ("2.0 GB available", "--replay.capacity"),
        "disk": ("300 MB free", "--out"),
        "data": ("3 of 10 video_easy, 3 of 100 video_hard", f"--to {tmp_path}"),
        "suites": ("only reach", "pip install '.[metaworld]'"),
        "extras": ("not installed: export", "pip install '.[export]'"),
    }
    for name, (found, fix) in expected.items():
        assert checks[name].status == "warning"
        assert found in checks[name].found
        assert fix in checks[name].fix


def test_a_damaged_colour_list_fails_that_check_alone(tmp_path, capsys):
    (tmp_path / "color_easy.pt").write_bytes(b"cut")
    assert main(["doctor", "--data", str(tmp_path)]) == 2
    printed = capsys.readouterr().out
    assert "color_easy.pt" in printed
    assert printed.endswith("Mend data first.\n")
