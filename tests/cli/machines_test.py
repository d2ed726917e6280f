"""Ranks on two machines, which are network namespaces that the test makes and that end with it.

Without a GPU the ranks go as far as exchanging NCCL's id. With one they run `halftone doctor` through NCCL.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

from program import BUILD, DEVICE, PROGRAM, ProgramTest

TESTS = str(Path(PROGRAM).parent / "tests" / "halftone_tests")
ADDRESSES = {"alpha": "10.1.0.1", "beta": "10.2.0.1"}
# Holds these ports and says nothing, as torchrun's own server does.
HOLD_PORTS = """import socket, sys
held = [socket.create_server(("", int(port))) for port in sys.argv[1:]]
print(flush=True)
sys.stdin.read()"""

Rank = subprocess.Popen[str]


@unittest.skipUnless(BUILD["nccl"], "this build has no NCCL")
class MachinesTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.holders: dict[str, int] = {}
        try:
            self.make_machines()
        except (OSError, subprocess.CalledProcessError) as problem:
            self.skipTest(f"this machine allows no network namespaces, or lacks unshare, nsenter or ip: {problem}")

    def make_machines(self) -> None:
        own = ["--net", "--mount", "--uts", "sh", "-c", "echo; exec cat"]
        self.holders["alpha"] = self.hold(["unshare", "--map-root-user", *own])
        self.holders["beta"] = self.hold([*self.on("alpha"), "unshare", *own])
        self.shell("alpha", f"ip link add eth0 type veth peer name eth0 netns {self.holders['beta']}")
        # The two are in different subnets, and alpha's has only itself in it, as on some clouds.
        for name, other, prefix in (("alpha", "beta", 32), ("beta", "alpha", 24)):
            hosts = self.folder / f"hosts-{name}"
            hosts.write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n{ADDRESSES[other]} {other}\n")
            self.shell(
                name,
                f"hostname {name}; mount --bind '{hosts}' /etc/hosts; ip link set lo up; ip link set eth0 up; "
                f"ip address add {ADDRESSES[name]}/{prefix} dev eth0; ip route add {ADDRESSES[other]} dev eth0",
            )

    def on(self, machine: str) -> list[str]:
        spaces = ["--user", "--preserve-credentials", "--net", "--mount", "--uts"]
        return ["nsenter", f"--target={self.holders[machine]}", *spaces, f"--wd={self.folder}"]

    def shell(self, machine: str, script: str) -> None:
        subprocess.run([*self.on(machine), "sh", "-ec", script], check=True)

    def hold(self, command: list[str]) -> int:
        """Starts a process that prints a line when it is ready, and that ends with its input."""
        process = self.enterContext(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not process.stdout.readline():
            raise subprocess.CalledProcessError(process.wait(), command)
        return process.pid

    def start_rank(self, machine: str, variables: dict[str, str]) -> Rank:
        if DEVICE == "cuda":
            command = [PROGRAM, "doctor", "--device", "cuda", "--timeout", "300", "--json"]
            # NCCL lets ranks share a GPU only if it takes each for a machine of its own.
            variables = variables | {"NCCL_HOSTID": os.urandom(8).hex(), "NCCL_IB_DISABLE": "1"}
        else:
            command = [TESTS, "the ranks exchange NCCL's id"]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "SLURM_"))}
        pipe = subprocess.PIPE
        rank = self.enterContext(
            subprocess.Popen(
                [*self.on(machine), *command], env=inherited | variables, stdout=pipe, stderr=pipe, text=True
            )
        )
        self.addCleanup(rank.kill)
        return rank

    def assert_met(self, ranks: list[Rank]) -> str:
        """Returns the id, if the ranks went no further."""
        outputs = [rank.communicate(timeout=400) for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks], [0] * len(ranks), outputs)
        if DEVICE == "cuda":
            report = json.loads(outputs[0][0].splitlines()[-1])
            self.assertEqual((report["ranks"], report["machines"]), (len(ranks), 2))
            return ""
        ids = [found for printed, _ in outputs for found in re.findall(r"^id (\w+)$", printed, re.MULTILINE)]
        self.assertEqual(ids, ids[:1] * len(ranks))
        # NCCL's own connections go to the address in the id, so that must be one that beta can reach.
        self.assertIn(socket.inet_aton(ADDRESSES["alpha"]).hex(), ids[0])
        return ids[0]

    def test_c1_and_c2_ranks_under_srun_wait_for_a_late_rank_0(self) -> None:
        step = {
            "SLURM_JOB_ID": "77",
            "SLURM_STEP_ID": "0",
            "SLURM_STEP_NUM_TASKS": "3",
            "SLURM_STEP_NUM_NODES": "2",
            "SLURM_STEP_NODELIST": "alpha,beta",
            "SLURM_STEP_TASKS_PER_NODE": "2,1",
        }

        def start(rank: int) -> Rank:
            place = {"SLURM_PROCID": str(rank), "SLURM_NODEID": str(rank // 2), "SLURM_LOCALID": str(rank % 2)}
            return self.start_rank(("alpha", "beta")[rank // 2], step | place)

        early = [start(1), start(2)]
        # NCCL by itself gives up within a minute, which HALFTONE_TEST_LATENESS=120 outlasts.
        time.sleep(float(os.environ.get("HALFTONE_TEST_LATENESS", "1")))
        self.assertEqual([rank.poll() for rank in early], [None, None])
        self.assert_met([start(0), *early])

    def start_under_torchrun(self, rank: int, port: int, **variables: str) -> Rank:
        job = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "none"}
        place = {"RANK": str(rank), "MASTER_ADDR": "alpha", "MASTER_PORT": str(port)}
        return self.start_rank(("alpha", "beta")[rank], job | place | variables)

    def test_c1_nccl_comm_id_still_says_where(self) -> None:
        given = {"NCCL_COMM_ID": "alpha:4321", "MASTER_ADDR": "beta", "NCCL_SOCKET_IFNAME": "eth0"}
        self.assert_met([self.start_under_torchrun(rank, 29500, **given) for rank in (0, 1)])

    def rendezvous_ports(self) -> set[int]:
        """Those of Halftone's range on which something listens on alpha."""
        tables = "".join(path.read_text() for path in Path(f"/proc/{self.holders['alpha']}/net").glob("tcp*"))
        ports = {int(port, 16) for port in re.findall(r":([0-9A-F]{4}) 0+:0000 0A ", tables)}
        return {port for port in ports if 20000 <= port < 29000}

    def test_c3_two_torchrun_jobs_keep_apart(self) -> None:
        # The last job is given the same ports for its rendezvous as the first, so its rank 1 meets the wrong rank 0.
        ports = (29500, 29501, 29516)
        self.hold([*self.on("alpha"), sys.executable, "-c", HOLD_PORTS, *map(str, ports)])
        leaders = []
        for port in ports:
            leaders.append(self.start_under_torchrun(0, port))
            while len(self.rendezvous_ports()) < len(leaders):
                self.assertIsNone(leaders[-1].poll())
                time.sleep(0.02)
        taken = self.rendezvous_ports()
        self.assertTrue(any(port + 1 in taken for port in taken), taken)
        ids = [self.assert_met([leaders[job], self.start_under_torchrun(1, ports[job])]) for job in (2, 1, 0)]
        if DEVICE == "cpu":
            self.assertEqual(len(set(ids)), 3)
