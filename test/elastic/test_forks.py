"""The engine's fork handlers, which keep a worker's connections from its children."""

import os
import subprocess
import sys

from elastic_jobs import ElasticJob

# UCX lists the interfaces as it starts. CUDA's driver, which it may load then, forks like this.
FORKING_LIBRARY = r"""
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

DIR *opendir(const char *path)
{
    pid_t child = strcmp(path, "/sys/class/net") == 0 ? fork() : -1;
    int fd;

    if (child == 0)
        _exit(write(STDOUT_FILENO, "forked\n", 7) < 0);
    if (child > 0)
        waitpid(child, NULL, 0);
    fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : fdopendir(fd);
}
"""


def test_a_library_may_fork_while_ucx_starts(tmp_path):
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", "forks.so", "-xc", "-"]
    subprocess.run(compiler, input=FORKING_LIBRARY, text=True, check=True, cwd=tmp_path)
    script = "import rondel; rondel.init(); rondel.barrier()"
    command = ["env", "LD_PRELOAD=./forks.so", sys.executable, "-c", script]
    with ElasticJob(["-n", 2, "--min-np", 2], command, tmp_path) as job:
        assert job.wait() == 0
    assert job.found("stdout", text="forked")
