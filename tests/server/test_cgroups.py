import pytest

from kernelproof_server.cgroups import cpu_limit, memory_limit

GIB = 1 << 30
V1_UNLIMITED = "9223372036854771712"
V2_MOUNT = "30 25 0:26 / {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1_MOUNTS = (
    "31 25 0:27 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
    "32 25 0:28 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset"
)
LAYOUTS = {
    "v2 container": ("0::/", V2_MOUNT, "/", {"memory.max": GIB, "cpu.max": "150000 100000"}),
    "v2 Slurm": (
        "0::/slurm/job_7/step_0",
        V2_MOUNT,
        "/",
        {
            "slurm/memory.max": 8 * GIB,
            "slurm/job_7/memory.max": GIB,
            "slurm/job_7/cpu.max": "200000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": 1,
        },
    ),
    "v1 Slurm": (
        "5:cpuset:/other\n4:memory:/job_7/step_0\n3:cpu,cpuacct:/job_7/step_0",
        V1_MOUNTS,
        "/",
        {
            "memory/job_7/memory.limit_in_bytes": GIB,
            "memory/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/other/memory.limit_in_bytes": 1,
            "cpu,cpuacct/job_7/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/job_7/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/job_7/step_0/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/job_7/step_0/cpu.cfs_period_us": 100000,
        },
    ),
    "v1 nested in a container": (
        "4:memory:/docker/abc/inner\n3:cpu,cpuacct:/docker/abc",
        V1_MOUNTS,
        "/docker/abc",
        {
            "memory/memory.limit_in_bytes": 4 * GIB,
            "memory/inner/memory.limit_in_bytes": GIB,
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_lowest_limit_of_a_group_and_its_ancestors_holds(tmp_path, layout):
    memberships, mounts, root, files = LAYOUTS[layout]
    (tmp_path / "cgroup").write_text(memberships)
    (tmp_path / "mountinfo").write_text(mounts.format(top=tmp_path / "top", root=root))
    for name, value in files.items():
        (path := tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    assert (memory_limit(tmp_path), cpu_limit(tmp_path)) == (GIB, 2)


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert (memory_limit(tmp_path), cpu_limit(tmp_path)) == (None, None)
