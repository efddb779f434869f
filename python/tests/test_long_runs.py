"""Short forms of the checks of memory in benchmarks/long_runs.py."""

import os

import pytest

from support import ROOT, run


@pytest.mark.parametrize(("job", "share"), [("iterations", 0.05), ("nets", 0.2), ("sizes", 0.2)])
def test_memory_stays_within_its_bound(device, job, share, monkeypatch):
    # AddressSanitizer would hold freed memory back, which looks like growth.
    monkeypatch.setenv("ASAN_OPTIONS", f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=0")
    program = "from benchmarks.long_runs import main; main()"
    flags = ["--gpu=0"] if device == "gpu" else []
    report = run("-c", program, job, f"--share={share}", *flags, path=[ROOT]).stdout
    assert f"{job}, host:" in report
