"""Memory stays flat in long use. Without --full-length, each job is cut short."""

import os

import pytest

from support import ROOT, run


@pytest.mark.parametrize(("job", "share"), [("iterations", 0.05), ("nets", 0.2), ("sizes", 0.2)])
def test_memory_stays_within_its_bound(device, job, share, monkeypatch, pytestconfig):
    # AddressSanitizer would hold freed memory back, which looks like growth.
    monkeypatch.setenv("ASAN_OPTIONS", f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=0")
    full = pytestconfig.getoption("full_length")
    precision = "bf16" if full and device == "gpu" else "fp32"
    jobs = ROOT / "python/tests/memory_jobs.py"
    report = run(jobs, job, 1 if full else share, device, precision).stdout
    print(report)
    assert f"{job}, host:" in report
