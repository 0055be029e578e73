import errno
import os
import subprocess
import sys

import pytest

import fairhorizon as fh
from fairhorizon.compare.storage.folder import OutputFolder
from study_tools import Gain, contents, launch, line, use_formula_pool


def test_a_write_that_fails_names_the_folder_and_changes_nothing(tmp_path):
    (tmp_path / "table.csv").write_text("old")

    def write(folder):
        with folder.writing() as scratch:
            (scratch / "table.csv").write_text("new")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with OutputFolder(tmp_path) as folder:
        before = contents(tmp_path)
        with pytest.raises(OSError, match="No space left") as caught:
            write(folder)
        assert contents(tmp_path) == before
    assert str(tmp_path) in str(caught.value)


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_is_one_message_and_the_study_resumes(tmp_path):
    body = (
        "import resource\n"
        "study = fh.Study(line(), [Gain(log='log')], starts=40)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))\n"
        "try:\n"
        "    study.run('out', workers=1)\n"
        "except OSError as error:\n"
        "    print(error, len(logged(Path('log'))))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))\n"
        "print(len(study.run('out').episodes), len(logged(Path('log'))))"
    )
    output = launch(tmp_path, body, stdout=subprocess.PIPE, text=True).communicate()[0]
    message, counts = output.splitlines()
    assert "out/journal.sqlite" in message
    assert int(message.split()[-1]) > 4
    assert counts in ("80 40", "80 41", "80 42")


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() == 0, reason="needs permissions")
def test_a_read_only_folder_is_named_and_still_loads(tmp_path, monkeypatch):
    use_formula_pool(monkeypatch)
    study = fh.Study(line(), [Gain()])
    study.run(tmp_path)
    for path in (*tmp_path.iterdir(), tmp_path):
        path.chmod(0o555)
    with pytest.raises(OSError, match=f"cannot write to {tmp_path}"):
        study.run(tmp_path)
    assert len(fh.Results.load(tmp_path).episodes) == 2
