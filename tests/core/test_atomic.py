import pytest

from gyrotrack.core.atomic import atomic, refuse_existing
from gyrotrack.core.errors import GyrotrackError


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    file = tmp_path / "out.csv"
    file.write_text("old")
    with pytest.raises(KeyError), atomic(file) as draft:
        draft.write_text("half")
        raise KeyError
    assert file.read_text() == "old"
    assert list(tmp_path.iterdir()) == [file]


def test_a_folder_appears_only_when_whole(tmp_path):
    folder = tmp_path / "new" / "model"
    with atomic(folder) as draft:
        draft.mkdir()
        (draft / "a").write_text("a")
        assert not folder.exists()
    assert (folder / "a").read_text() == "a"


def test_only_an_absent_or_empty_destination_is_free(tmp_path):
    refuse_existing(tmp_path)
    (tmp_path / "a").touch()
    for taken in (tmp_path, tmp_path / "a"):
        with pytest.raises(GyrotrackError, match="already exists"):
            refuse_existing(taken)
