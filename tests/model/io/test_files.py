import pytest

from yolomodel.errors import DataError
from yolomodel.io.files import list_files, read_names, remove_temporary_files, write_atomically


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "names", [("a+b-c",), ("a~{b",), ("é",), ("dog",) * 40 + ("€",), ("猫", "кот", "größe", "🐱")]
)
def test_read_names_decodes_unicode_without_warning(tmp_path, caplog, names, encoding):
    (tmp_path / "names").write_bytes((" \r\n".join(names) + "\n\n").encode(encoding))
    assert read_names(tmp_path / "names") == names
    assert caplog.messages == []


def test_read_names_decodes_windows_1252_with_warning(tmp_path, caplog):
    (tmp_path / "names").write_text("Äpfel\ncafé\n", "cp1252")
    assert read_names(tmp_path / "names") == ("Äpfel", "café")
    assert "save it as UTF-8" in caplog.text


def test_read_names_rejects_other_code_page(tmp_path):
    (tmp_path / "names").write_text("安全帽\n人\n汽车\n", "gbk")
    with pytest.raises(DataError, match="save it as UTF-8"):
        read_names(tmp_path / "names")


def test_list_files_sorts_and_skips_hidden_files_and_link_cycles(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/cycle").symlink_to(tmp_path)
    for name in ("a-b", "a/z", "a/.hidden"):
        (tmp_path / name).touch()
    assert list_files(tmp_path) == sorted([tmp_path / "a-b", tmp_path / "a/z"])


def test_write_atomically_keeps_old_file_after_failure(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")

    def write_partially():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("ne")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_partially()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"file.txt": "old"}


def test_remove_temporary_files_keeps_other_hidden_files(tmp_path):
    (tmp_path / ".lock").touch()
    unfinished_write = write_atomically(tmp_path / "last.safetensors")
    unfinished_write.__enter__().touch()
    remove_temporary_files(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_list_files_follows_links_to_directories_that_were_already_listed(tmp_path):
    for name, other in ("ab", "ba"):
        (tmp_path / name / "files").mkdir(parents=True)
        (tmp_path / name / "files/1").touch()
        (tmp_path / name / "link").symlink_to(tmp_path / other / "files")
    expected = ["a/files/1", "a/link/1", "b/files/1", "b/link/1"]
    assert list_files(tmp_path) == [tmp_path / name for name in expected]
