"""Tests -H and hostfiles as people write them."""

import pytest

from rondel._command import hosts
from rondel._command.cli import CommandError


def pairs(listed):
    return [(host.name, host.slots) for host in listed]


@pytest.mark.parametrize(
    "text",
    [
        *("a:2,b:3", "a:2, b:3,", "a:2 b:3", "a:2;b:3", "a: 2 , b :3", "a,b:3,A", "a slots=2 b 3"),
        "a a b b b",
        "a 2 b 3 ",
        "localhost:0,a:2,c:0,b:3",
        "a slots=2 max_slots=4 b max_slots=3",
        "a 2 all.q@a UNDEFINED\nb 3 all.q@b UNDEFINED",
    ],
)
def test_a_list(text):
    assert pairs(hosts.parse_list(text)) == [("a", 2), ("b", 3)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[fd00::1]:2", [("fd00::1", 2)]),
        ("fd00::1:2", [("fd00::1:2", 1)]),
        ("me@[fd00::1]:4,[fd00::2]", [("me@fd00::1", 4), ("fd00::2", 1)]),
        ("10.0.0.1:2 10.0.0.2", [("10.0.0.1", 2), ("10.0.0.2", 1)]),
        ("me@gpu_1.example.org:8", [("me@gpu_1.example.org", 8)]),
        ("[::1]:2,localhost", [("localhost", 3)]),
        ("gpu[08-10,13]:2,b", [("gpu08", 2), ("gpu09", 2), ("gpu10", 2), ("gpu13", 2), ("b", 1)]),
        ("r[1,2]n[9-10].x", [("r1n9.x", 1), ("r1n10.x", 1), ("r2n9.x", 1), ("r2n10.x", 1)]),
    ],
)
def test_names_and_addresses(text, expected):
    assert pairs(hosts.parse_list(text)) == expected


@pytest.mark.parametrize(
    "data",
    [
        b"a slots=2\nb slots=3\n",
        b"# rack 1\r\n\r\na slots=2  # new\r\n  \r\nb\tslots = 3",
        b"a:2\rb:3\r",
        b"a 2\nb SLOTS=3 max_slots=8\n",
        b"a\na\nb\nb\nb\n",
        "\ufeffa\u00a0slots=2\nb max-slots=4 slots=3\n".encode(),
        b"head slots=0\na slots=2\nold max_slots=0\nb:3\n",
        b"a max_slots=2\nb max-slots = 3\n",
        b"a 2 all.q@a UNDEFINED\nb 1 all.q@b <NULL>\nb 2 gpu.q@b 0,0:0,1\n",
        "# Zürich\na:2\nb:3\n".encode("latin-1"),
    ],
)
def test_a_file(data, tmp_path):
    (tmp_path / "hosts").write_bytes(data)
    assert pairs(hosts.read_file(tmp_path / "hosts")) == [("a", 2), ("b", 3)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-v", "not a host name"),
        ("-oOption=x:2", "not a host name"),
        ("me@-v", "not a host name"),
        ("-l@a", "not a host name"),
        ("[-v]:2", "not a host name"),
        ("a$(true)", "not a host name"),
        ("fe80::1%$(true)", "not a host name"),
        ("a:2:3", "not a host name"),
        (":2", "not a host name"),
        ("4", "not a host name"),
        ("node[04-01]", "the range 04-01 is empty"),
        ("node[01-]", "not a host name"),
        ("node[1-9999999999]", "over 100000 hosts"),
        ("a slots=-1", "'-1' is not a whole number"),
        ("a max_slots=all", "'all' is not a whole number"),
        ("a slots=4 max_slots=2", "more than max_slots"),
        ("a slots=2 port=2222", "port= is for one MPI's launcher"),
        ("a:2 ifhn=a-ib", "ifhn= is for one MPI's launcher"),
        ("a 2 b 2", "not a number of slots"),
        ("a slots=two", "'two' is not a whole number"),
        ("a b", "'b' is not a whole number"),
        ("a slots=", "not a number of slots"),
        ("a gpus=4", "not a number of slots"),
    ],
)
def test_a_bad_line_is_named(line, cause, tmp_path):
    (tmp_path / "hosts").write_text(f"good\n\n{line}\n")
    with pytest.raises(CommandError, match=f"hosts, line 3, has .*{cause}"):
        hosts.read_file(tmp_path / "hosts")


def test_a_file_without_hosts(tmp_path):
    with pytest.raises(CommandError, match="No such file"):
        hosts.read_file(tmp_path / "hosts")
    (tmp_path / "hosts").write_text("# none yet\n")
    with pytest.raises(CommandError, match="names no host"):
        hosts.read_file(tmp_path / "hosts")
    (tmp_path / "hosts").write_text("a slots=0\nb:0\n")
    with pytest.raises(CommandError, match="gives every host 0 slots"):
        hosts.read_file(tmp_path / "hosts")


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "hosts").write_text("a slots=2\n", encoding="utf-16")
    with pytest.raises(CommandError, match=r"not UTF-8 text.*iconv -f UTF-16"):
        hosts.read_file(tmp_path / "hosts")


@pytest.mark.parametrize(
    ("text", "ranks", "expected"),
    [
        ("a:4,b:4", 6, [("a", 4), ("b", 2)]),
        ("a:4,b:4", 3, [("a", 3)]),
        ("a,b,c", 8, [("a", 3), ("b", 3), ("c", 2)]),
        ("a:2,b", 7, [("a", 2), ("b", 5)]),
    ],
)
def test_sharing_ranks_out(text, ranks, expected):
    assert pairs(hosts.distribute_ranks(hosts.parse_list(text), ranks)) == expected
