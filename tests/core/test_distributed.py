"""The penalty under DistributedDataParallel, in two processes on this machine's CPU."""

import os
import socket
import subprocess
import sys

import pytest
import torch

# The first process has the rows of a batch before the cut, and the second has the rest.
SCRIPT = """
import pathlib, sys, torch, nudg

rank, results = int(sys.argv[1]), {}
store = torch.distributed.FileStore("store", 2)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
inputs, weight = torch.load("problem.pt")
layer = torch.nn.Linear(5, 7, bias=False).double()
layer.weight.data.copy_(weight)
model = torch.nn.parallel.DistributedDataParallel(layer)
for cut, whole_batch in ((6, True), (9, True), (0, True), (6, False)):
    model.zero_grad()
    options = {} if whole_batch else {"whole_batch": False}
    value = nudg.NuclearNormPenalty(0.5, **options)(model(inputs.tensor_split([cut])[rank]))
    value.backward()
    results[cut, whole_batch] = value.detach(), layer.weight.grad.clone()
if rank == 0:
    with torch.no_grad():  # As when one process alone validates.
        results["alone"] = nudg.NuclearNormPenalty(0.5)(layer(inputs[:6]))
torch.save(results, f"{rank}.pt")
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_two_processes_give_the_value_and_the_gradient_of_one():
    generator = torch.Generator().manual_seed(0)
    inputs, weight = (torch.randn(rows, 5, generator=generator).double() for rows in (12, 7))
    torch.save((inputs, weight), "problem.pt")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    processes = [subprocess.Popen([sys.executable, "-c", SCRIPT, rank], env=environment) for rank in "01"]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()

    def expected(rows):
        value = 0.5 * torch.linalg.svdvals(rows @ weight.requires_grad_().T).sum() / len(rows)
        return value, torch.autograd.grad(value, weight)[0]

    for rank, share in enumerate(inputs.chunk(2)):
        results = torch.load(f"{rank}.pt")
        for cut in (6, 9, 0):
            torch.testing.assert_close(results[cut, True], expected(inputs), rtol=1e-10, atol=1e-10)
        torch.testing.assert_close(results[6, False][0], expected(share)[0])
    torch.testing.assert_close(torch.load("0.pt")["alone"], expected(inputs[:6])[0])
