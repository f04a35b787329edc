"""What is stored under a key made of options is found under the same key later. The values predate the spec."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

from nxlab.store import series
from nxlab.tracking.suites import cells
from nxlab.workloads.info import load_settings
from support.played import sustaining, write_workload

_TABLES = [
    {},
    {"timeout_s": 90.0, "statistics_mode": 1, "warmup": 10, "repeat": 50, "precision": "int16"},
    {"sustain_s": 4.4, "statistics_mode": 0, "launches": 1, "capture": False, "timing_only": True},
]


def test_cell_keys():
    workload = {"subject": {}, "options": _TABLES, "toolchains": ["old", "new"], "shapes": [["1,8"]]}
    found = cells.of_suite({"name": "s", "workloads": [{"name": "net", **workload}]})
    assert [cell.key for cell in found[::2]] == [
        '["net", ["1,8"], {}, "old"]',
        '["net", ["1,8"], {"precision": "int16", "repeat": 50, "warmup": 10, "statistics_mode": 1}, "old"]',
        '["net", ["1,8"], {"statistics_mode": 0, "sustain_s": 4.4}, "old"]',
    ]


def test_series_ids(team):
    bench = team.bench
    bench.phones["a"].run = sustaining(bench.phones["a"].run, [])
    bench.add_suite(workload={"subject": bench.model(10), "options": _TABLES, "devices": ["id=a"]})
    bench.night()
    bench.publish(repeat=7, timeout_s=30)
    found = {one: bench.read(series.get, one).variant for one in bench.read(series.live_ids)}
    assert found == {
        "a87f94d223c4": "precision=int8 repeat=50 warmup=10 statistics_mode=1 screen_on=yes",
        "43bf2a266d40": "precision=int16 repeat=50 warmup=10 statistics_mode=1 screen_on=yes",
        "323874725b56": "precision=int8 repeat=50 warmup=10 statistics_mode=0 sustain_s=4 screen_on=yes",
        "786362945196": "repeat=7 warmup=10 statistics_mode=1 screen_on=yes",
    }


def test_the_text_of_a_workloads_settings_which_is_part_of_its_hash(tmp_path):
    path = tmp_path / "workload.toml"
    path.write_text("[defaults]\nstatistics_mode = 1\ntimeout = 120\nwarmup = 0\nrepeat = 50\nlaunches = 3")
    assert load_settings(path, path.name).canonical() == (
        "[defaults]\nlaunches = 3\nrepeat = 50\nwarmup = 0\ntimeout = 120.0\nstatistics_mode = 1\n"
    )


def test_the_request_key_by_which_a_bisection_resumes(team, tmp_path):
    repository, when = tmp_path / "repository", "2020-01-01T00:00:00Z"
    fixed = {"GIT_AUTHOR_DATE": when, "GIT_COMMITTER_DATE": when, "GIT_CONFIG_GLOBAL": os.devnull}
    for cost_ms in (10, 20):
        write_workload(repository / "net", cost_ms)
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", str(cost_ms)]):
            git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words]
            subprocess.run(git, cwd=repository, env=os.environ | fixed, check=True)
    line = [
        "bisect",
        repository / "net",
        "--good",
        "HEAD~",
        "--bad",
        "HEAD",
        "--repeat",
        5,
        "--timeout",
        "1m",
    ]
    with ThreadPoolExecutor() as pool:
        command = pool.submit(team.run, "ann", *line)
        while wait([command], 0.2).not_done:
            team.bench.drain()
        command.result()
    assert [job.request_key for job in team.bench.jobs()] == [
        '["ann", "bisect-54ac62555cab8b80d5ee1cd197572a02539f8235fb811566be103e2f495be00f-0"]'
    ]
