"""nudg's training steps, input included, without the run around them."""

import json
import sys

import torch
from timing import seconds_a_step

from nudg import SWAD, NuclearNormPenalty
from nudg.base.device import choose_compute
from nudg.base.machine import keep_freed_memory
from nudg.data.loading import DataSpec, inspect_data
from nudg.planning.planner import plan_run
from nudg.training.setup import Setup

LATE_STEP = 2000  # Past every delay and schedule.


class Stepper:
    def __init__(self, data, method, **settings):
        spec = DataSpec.of(data)
        catalog = inspect_data(spec)
        settings |= {"protocol": "swad"}
        plan = plan_run(spec, catalog.outline, method, settings, targets=catalog.outline.domains[:1])
        compute = choose_compute(plan.settings.device, plan.settings.precision)
        setup = Setup(plan, catalog, plan.split(catalog), compute)
        self.trainer = setup.trainer(setup.new_network())
        # DANN's cheap discriminator steps are skipped, so that its figure is that of its full pass.
        self.batches = self.trainer.batches(range(LATE_STEP, 10**6, 2))

    def __call__(self):
        self.trainer.method.step(next(self.batches))
        self.trainer.method.penalties.clear()


def throughput(setup, steps, warm_up):
    stepper = Stepper(method="erm-nu", **setup)
    with stepper.trainer.compute.session():
        seconds = seconds_a_step(stepper, steps, warm_up, setup["device"])
    return {"seconds": seconds, "compiled": stepper.trainer.network.featurizer.compiles}


def overhead(setup, steps, warm_up):
    """What NU and SWAD add is timed by itself, since on a CPU it is less than a step's own noise."""
    stepper = Stepper(method="erm", **setup)
    trainer, device = stepper.trainer, setup["device"]
    swad = SWAD(trainer.network)
    with torch.no_grad():
        features = trainer.network.features(next(stepper.batches).inputs).requires_grad_()

    def added():
        torch.autograd.grad(NuclearNormPenalty()(features), features)
        swad.update()

    with trainer.compute.session():
        step = seconds_a_step(stepper, steps, warm_up, device)
        return {"step": step, "added": seconds_a_step(added, 50, 3, device)}


if __name__ == "__main__":
    keep_freed_memory()
    work, setup, options = sys.argv[1], *map(json.loads, sys.argv[2:])
    print(json.dumps({"throughput": throughput, "overhead": overhead}[work](setup, **options)))
