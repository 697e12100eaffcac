"""What happens when torch.compile fails, shown with compilers that need no C++."""

import pytest
import torch
from samples import TINY, flags, refusal
from torch._dynamo.backends.common import aot_autograd

import nudg
from nudg.models import featurizers


@pytest.fixture
def compiler(monkeypatch):
    """Installs a compiler that fails on the named pass, and gives the passes that it was asked for."""

    def encode(backbone, images, autocasts):
        return torch.nn.functional.dropout(backbone(images), 0.1, backbone.training)

    def install(failing):
        asked = []

        def for_pass(name):
            def compile_graph(graph, inputs):
                asked.append(name)
                if name == failing:
                    raise RuntimeError(f"no {name} kernel")
                return graph

            return compile_graph

        backend = aot_autograd(fw_compiler=for_pass("forward"), bw_compiler=for_pass("backward"))
        compiled = torch.compile(encode, backend=backend)
        monkeypatch.setattr(featurizers, "_compiled_encode", lambda: compiled)
        return asked

    monkeypatch.setattr(featurizers, "encode", encode)
    yield install
    torch.compiler.reset()


def test_nothing_is_compiled_unless_that_is_asked_for(photos, compiler):
    asked = compiler("forward")
    nudg.train(photos, out="auto", **TINY | {"steps": 3})
    assert asked == []


@pytest.mark.filterwarnings("ignore:Your compiler for AOTAutograd")
@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_on_names_the_cause_and_the_setting(photos, compiler, failing):
    compiler(failing)
    message = " ".join(refusal("train", photos, *flags(compile="on")).split())
    assert f"no {failing} kernel" in message
    assert "Drop --set compile=on" in message
