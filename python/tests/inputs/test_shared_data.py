"""LMDB and HDF5 are read on clusters: without locks, from two containers, and under ulimit -v."""

import os
import struct
import subprocess
from pathlib import Path

import pytest

import project
from support import BUILD, run

TRAIN = [BUILD / "tools/caffe", "train", "--solver=solver.prototxt"]
NET = """
layer { name: "a" type: "Data" top: "x" data_param { source: "db" backend: LMDB batch_size: 1 } }
layer { name: "b" type: "HDF5Data" top: "data"
        hdf5_data_param { source: "hdf5.txt" batch_size: 1 } }
layer { name: "c" type: "Reduction" bottom: "data" top: "sum" }
layer { name: "d" type: "HDF5Output" bottom: "x" bottom: "x"
        hdf5_output_param { file_name: "out" } }
"""
NO_LOCKS = """
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
extern "C" int flock(int, int) { return errno = CODE, -1; }
extern "C" int Control(int file, int command, long argument) __asm__("fcntl");
int Control(int file, int command, long argument) {
  if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) return flock(file, 0);
  return syscall(SYS_fcntl, file, command, argument);
}
"""


def write_job(*launcher):
    project.create("hdf5")
    Path("list").write_text("a.ppm 0\n")
    run(*launcher, BUILD / "tools/convert_imageset", "./", "list", "db")
    Path("net.prototxt").write_text(NET)
    settings = 'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" snapshot_after_train: false'
    Path("solver.prototxt").write_text(f"{settings} max_iter: 3")
    Path("endless.prototxt").write_text(f"{settings} max_iter: 2000000000")


@pytest.mark.parametrize("code", ["ENOLCK", "ENOSYS"])
def test_file_system_without_locks(code):
    Path("no_locks.cpp").write_text(NO_LOCKS)
    run("c++", "-shared", "-fPIC", f"-DCODE={code}", "-o", "no_locks.so", "no_locks.cpp")
    launcher = ["env", f"LD_PRELOAD={Path('no_locks.so').resolve()}"]
    write_job(*launcher)
    assert "Optimization Done" in run(*launcher, *TRAIN).stderr


def test_two_containers_whose_processes_have_one_id():
    container = ["unshare", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*container, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs PID namespaces")
    write_job()
    Path("net.prototxt").write_text(NET.replace("HDF5Output", "Silence"))
    endless = [*container, *TRAIN[:2], "--solver=endless.prototxt"]
    settings = dict(os.environ, GLOG_minloglevel="0")
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True, env=settings) as first:
        try:
            assert any("Solving" in line for line in first.stderr)
            assert "Optimization Done" in run(*container, *TRAIN).stderr
            assert first.poll() is None
        finally:
            first.kill()


def test_declared_map_size_beyond_the_address_space_limit():
    write_job()
    with open("db/data.mdb", "r+b") as file:
        for page in range(2):
            start = page * os.sysconf("SC_PAGE_SIZE")
            magic = os.pread(file.fileno(), 64, start).index(struct.pack("<I", 0xBEEFC0DE))
            os.pwrite(file.fileno(), struct.pack("<Q", 2**42), start + magic + 16)
    assert "Optimization Done" in run("prlimit", f"--as={2**36}", *TRAIN).stderr
