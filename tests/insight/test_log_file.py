import json
import os
import subprocess
import sys

import pytest

from runyard.insight import log_file

PROGRAM = """
from runyard.insight.log import log, start_log
start_log(as_json=True)
for number in range(2500):
    log.info("line", number=number, padding="x" * 10_000)
raise SystemExit("last words")
"""


def run_logging_to(file, **env):
    with file.open("a") as output:
        subprocess.run([sys.executable, "-c", PROGRAM], stdout=output, stderr=output, env=os.environ | env)


def test_a_services_log_keeps_its_newest_lines_in_two_bounded_files(tmp_path):
    file = tmp_path / "service.log"
    run_logging_to(file, **{log_file.VARIABLE: str(file)})
    older = tmp_path / "service.log.1"
    assert sorted(tmp_path.iterdir()) == [file, older]
    assert file.stat().st_size < older.stat().st_size == pytest.approx(log_file.MOST_BYTES, abs=11_000)
    *lines, last = (older.read_text() + file.read_text()).splitlines()
    assert [json.loads(line)["number"] for line in lines] == list(range(2500 - len(lines), 2500))
    assert last == "last words"


def test_a_file_that_the_user_chose_is_left_whole(tmp_path):
    run_logging_to(file := tmp_path / "mine.log")
    assert len(file.read_text().splitlines()) == 2501
