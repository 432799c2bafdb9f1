import tqdm.std

from tstm.core.console import progress


def test_a_log_file_gets_a_line_twice_a_minute_when_the_work_slows_down(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    with progress("rl", 10_000, "steps") as bar:
        for seconds in [0.125] * 480 + [1.0] * 120:
            now[0] += seconds
            bar.update()
        lines = capsys.readouterr().err.splitlines()
    assert [line.split("[")[1][:5] for line in lines] == [
        f"0{second // 60}:{second % 60:02}" for second in range(0, 181, 30)
    ]
