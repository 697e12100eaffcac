"""The schedule that IRM, VREx and Fishr share."""

from nudg.methods.method import Batch, Method


class Annealed(Method):
    """A method whose penalty jumps to its full weight at the step that the setting `schedule` names."""

    def annealed_weight(self, batch: Batch, before: float, after: float) -> float:
        start = getattr(self.settings, self.schedule)
        if batch.step == start:
            # Adam's moments were gathered at the old scale, and would make the next steps huge.
            self.optimizers["main"].state.clear()
        return after if batch.step >= start else before
