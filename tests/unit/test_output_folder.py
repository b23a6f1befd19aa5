"""The files of one kind in a user's folder."""

import shutil

import pytest

from maskrcnn_benchmark import InputError
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.runs.record import Difference


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def output_of(folder, files):
    with OutputFolder(folder, "things").replacing() as staging:
        save(staging, files)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_second_writer_is_refused_and_harms_nothing(tmp_path):
    with OutputFolder(tmp_path, "things").replacing() as staging:
        save(staging, {"a.txt": "first"})
        with pytest.raises(InputError, match="another command is writing"):
            output_of(tmp_path, {"a.txt": "second"})
        with OutputFolder(tmp_path, "others").replacing() as other:
            save(other, {"b.txt": "of another kind"})
    assert contents(tmp_path) == {"a.txt": "first", "b.txt": "of another kind"}


def test_what_the_user_saves_meanwhile_is_kept_and_so_is_the_work(tmp_path):
    output_of(tmp_path, {"a.txt": "old"})
    output = OutputFolder(tmp_path, "things")
    output.check_free(["a.txt", "b.txt", "more/c.txt"])
    mine = {"a.txt": "edited", "b.txt": "mine", "b__new.txt": "also mine", "more": "a file"}
    save(tmp_path, mine)
    with output.replacing() as staging:
        save(staging, {"a.txt": "A", "b.txt": "B", "more/c.txt": "C"})
    assert contents(tmp_path) == mine | {"a__new.txt": "A", "b__new_2.txt": "B", "more__new/c.txt": "C"}

    (tmp_path / "a.txt").unlink()
    output_of(tmp_path, {"a.txt": "again"})
    assert contents(tmp_path) == mine | {"a.txt": "again"}


@pytest.mark.parametrize("moves_before_the_kill", [0, 1, 2, 3])
def test_an_output_moves_aside_whole_even_if_the_move_is_cut_short(tmp_path, monkeypatch, moves_before_the_kill):
    output_of(tmp_path, {"a.txt": "A", "more/b.txt": "B"})
    save(tmp_path, {"a.txt": "edited", "notes.txt": "mine"})
    moves = iter([shutil.move] * moves_before_the_kill)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", lambda *paths: next(moves, None)(*paths))
        try:
            OutputFolder(tmp_path, "things").move_aside([Difference("SEED", 1, 2)])
        except TypeError:
            assert moves_before_the_kill < 3
    output_of(tmp_path, {"a.txt": "new"})
    earlier = {"earlier/SEED=1/a.txt": "edited", "earlier/SEED=1/more/b.txt": "B"}
    assert contents(tmp_path) == earlier | {"a.txt": "new", "notes.txt": "mine"}
    assert list(OutputFolder(tmp_path / "earlier/SEED=1", "things").written_earlier()) == ["more/b.txt"]
