"""A report's figures as files."""

import shutil

from made_up_runs import make_run

import tstm


def figures(runs, out):
    tstm.write_report(runs, out)
    return {path.name: path.read_bytes() for path in (out / "figures").iterdir()}


def test_a_new_report_removes_its_earlier_figures_and_no_other_files(tmp_path):
    out, folder = tmp_path / "report", tmp_path / "report/figures"
    first = figures(make_run(tmp_path / "a"), out)
    assert set(first) == {"curves-reach.pdf", "masks-reach-TSTM.pdf"}
    assert all(content.startswith(b"%PDF") for content in first.values())
    assert b"/FontFile2" in first["curves-reach.pdf"] and b"/Type3" not in first["curves-reach.pdf"]

    shutil.copy(folder / "curves-reach.pdf", folder / "curves-kept.pdf")
    (folder / "curves-walker_walk.pdf").write_bytes(b"mine")
    second = figures(make_run(tmp_path / "b", task="walker_walk", method="sac"), out)
    assert set(second) == {"curves-kept.pdf", "curves-walker_walk.pdf", "curves-walker_walk-2.pdf"}
    assert second["curves-kept.pdf"] == first["curves-reach.pdf"]
    assert second["curves-walker_walk.pdf"] == b"mine"
    assert figures(tmp_path / "b", out) == second


def test_names_stay_text_in_file_names(tmp_path):
    tasks = ["../../my:Arm-v0", "my/arm v0", "$\\x$\n" + "图" * 200]
    for number, task in enumerate(tasks):
        make_run(tmp_path / f"runs/{number}", task=task, method="sac")
    assert set(figures(tmp_path / "runs", tmp_path / "report")) == {
        "curves-my-Arm-v0.pdf",
        "curves-my-arm-v0-2.pdf",
        f"curves-x-{'图' * 37}.pdf",
    }
    assert len(list(tmp_path.rglob("*.pdf"))) == 3
