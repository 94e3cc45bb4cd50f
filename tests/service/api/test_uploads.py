import pytest

from service.api.jobs.uploads import plain_name


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("photos/cat.JPG", "cat.JPG"),
        ("C:\\Users\\me\\cat.jpg", "cat.jpg"),
        ("../../x.npz", "x.npz"),
        ("..", "unnamed"),
        ("a\r\nb\0.png", "a__b_.png"),
        ("猫" * 300 + ".jpeg", "猫" * 40 + ".jpeg"),
    ],
    ids=lambda name: ascii(name)[:20],
)
def test_a_file_keeps_its_name_and_extension_but_no_path(given, kept):
    assert plain_name(given) == kept
