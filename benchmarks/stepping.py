"""nudg's training steps, input included, without the run around them."""

import itertools
import json
import sys

import torch
from timing import seconds_a_step

from nudg import SWAD, NuclearNormPenalty
from nudg.base.device import choose_compute
from nudg.base.machine import keep_freed_memory
from nudg.data.loading import DataSpec, inspect_data
from nudg.training.assembly import Assembly, split_for
from nudg.training.planning import plan_run

LATE_STEP = 2000  # Past every delay and schedule.


class Stepper:
    def __init__(self, data, method, **settings):
        spec = DataSpec.of(data)
        catalog = inspect_data(spec)
        settings |= {"protocol": "swad"}
        plan = plan_run(spec, catalog.outline, method, settings, targets=catalog.outline.domains[:1])
        compute = choose_compute(plan.settings.device, plan.settings.precision)
        self.parts = Assembly(plan, catalog, split_for(plan, catalog), compute)
        self.steps = itertools.count(LATE_STEP)
        self.takes_turns = "d_steps_per_g_step" in plan.own

    def __call__(self):
        # DANN's cheap discriminator steps are skipped, so that its figure is that of its full pass.
        step = next(step for step in self.steps if not self.takes_turns or step % 2 == 0)
        self.parts.method.step(self.parts.batch(step))
        self.parts.method.penalties.clear()


def throughput(setup, steps, warm_up):
    stepper = Stepper(method="erm-nu", **setup)
    with stepper.parts.compute.session():
        seconds = seconds_a_step(stepper, steps, warm_up, setup["device"])
    return {"seconds": seconds, "compiled": stepper.parts.network.featurizer.compiles}


def overhead(setup, steps, warm_up):
    """What NU and SWAD add is timed by itself, since on a CPU it is less than a step's own noise."""
    stepper = Stepper(method="erm", **setup)
    parts, device = stepper.parts, setup["device"]
    swad = SWAD(parts.network)
    with torch.no_grad():
        features = parts.network.features(parts.batch(0).inputs).requires_grad_()

    def added():
        torch.autograd.grad(NuclearNormPenalty()(features), features)
        swad.update()

    with parts.compute.session():
        step = seconds_a_step(stepper, steps, warm_up, device)
        return {"step": step, "added": seconds_a_step(added, 50, 3, device)}


if __name__ == "__main__":
    keep_freed_memory()
    work, setup, options = sys.argv[1], *map(json.loads, sys.argv[2:])
    print(json.dumps({"throughput": throughput, "overhead": overhead}[work](setup, **options)))
