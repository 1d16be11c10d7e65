import os
import sys

from geolip_data.core import read_text


def test_an_export_reads_a_file_on_a_system_without_the_limits_of_unix(tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text("text\nhello\n")
    monkeypatch.delattr(os, "sysconf")
    monkeypatch.setitem(sys.modules, "resource", None)
    assert read_text(path) == "text\nhello\n"
