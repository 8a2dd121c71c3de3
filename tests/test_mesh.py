import os
import socket
import subprocess
import sys
from pathlib import Path

WORKER = Path(__file__).with_name("mesh_worker.py")


def run_together(folder, *argument_lists):
    environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(WORKER.parents[1])}
    logs, workers = [folder / f"{number}.log" for number in range(len(argument_lists))], []
    try:
        for arguments, log in zip(argument_lists, logs, strict=True):
            with log.open("w") as file:
                command = [sys.executable, WORKER, *arguments]
                workers.append(subprocess.Popen(command, env=environment, stdout=file, stderr=file))
        codes = [worker.wait(240) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert not any(codes), "\n".join(log.read_text() for log in logs)


def test_several_devices_give_the_plain_fit(tmp_path):
    run_together(tmp_path, [])


def test_two_processes_give_the_plain_fit_and_fail_together(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_together(tmp_path, ["0", address], ["1", address])
