import subprocess


def removals_by(*command):
    return int(subprocess.check_output(["./count-removals", *command]))


def test_each_removal_is_counted(tmp_path):
    files = [tmp_path / name for name in "abc"]
    for file in files:
        file.touch()
    assert removals_by("rm", *files) == 3


def test_a_new_file_is_not(tmp_path):
    assert removals_by("touch", tmp_path / "a") == 0
