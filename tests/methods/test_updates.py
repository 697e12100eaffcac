"""Whole steps: where a method equals ERM, and what each of its updates moves."""

import copy
import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
import torch
from samples import TINY, assemble, read_lines, stopped_at, weights
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

import nudg
from nudg.methods.method import Labelled
from nudg.methods.mixup import ring_pairs

# Adam would magnify the rounding of a gradient near zero into a whole step.
SGD = {"optimizer": "sgd", "lr": 0.05}


def trained(photos, method, steps=3, alter=lambda batch: batch, **settings):
    trainer = assemble(photos, method, **SGD | settings)
    for step in range(steps):
        trainer.method.step(alter(trainer.batch(step)))
    return trainer.network.state_dict()


def moved(module, action):
    before = copy.deepcopy(dict(module.named_parameters()))
    action()
    return {name for name, parameter in module.named_parameters() if not parameter.equal(before[name])}


def test_a_zero_head_gives_the_log_of_the_class_count(photos):
    trainer = assemble(photos)
    torch.nn.init.zeros_(trainer.network.head.weight), torch.nn.init.zeros_(trainer.network.head.bias)
    assert trainer.method.step(trainer.batch(0)).item() == pytest.approx(math.log(3))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("erm-nu", {"nu": 0, "nu_delay": 0}),
        ("erm-nu", {"nu_delay": 2}),
        ("coral", {"mmd_gamma": 0}),
        ("mmd", {"mmd_gamma": 0}),
        ("groupdro", {"groupdro_eta": 0}),
        ("and-mask", {"tau": 0}),
        ("mldg", {"mldg_beta": 0}),
        ("sam", {"rho": 0}),
        ("miro", {"ld": 0}),
        ("fishr", {"penalty_anneal_iters": 3}),
    ],
)
def test_equals_erm(photos, method, settings):
    torch.testing.assert_close(trained(photos, method, **settings), trained(photos, "erm"))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("rsc", {"rsc_f_drop_factor": 0, "rsc_b_drop_factor": 0}),
        ("sagnet", {"sag_w_adv": 0}),
        ("irm", {"irm_lambda": 1}),
    ]
    + [
        (name, {})
        for name in (
            "coral",
            "mmd",
            "groupdro",
            "vrex",
            "fishr",
            "and-mask",
            "mldg",
            "fish",
            "sam",
            "mixup",
            "mixstyle",
            "selfreg",
            "miro",
        )
    ],
)
def test_does_not_equal_erm(photos, method, settings):
    own, plain = trained(photos, method, steps=9, **settings), trained(photos, "erm", steps=9)
    assert max((own[name] - plain[name]).abs().max() for name in plain) > 2e-5


def test_mixup_with_a_share_of_one_equals_erm(photos):
    def unmixed(batch):
        return dataclasses.replace(
            batch, random=mock.Mock(wraps=batch.random, beta=lambda a, b, size: np.ones(size))
        )

    torch.testing.assert_close(trained(photos, "mixup", alter=unmixed), trained(photos, "erm"))


def test_mixup_equals_its_literal_form(photos):
    trainer = assemble(photos, "mixup", mixup_alpha=2)
    batch, random = trainer.batch(0), trainer.batch(0).random
    inputs, labels = batch.by_domain(batch.inputs), batch.by_domain(batch.labels)
    losses = []
    for (first, second), share in zip(sorted(ring_pairs(3, random)), random.beta(2, 2, 3), strict=True):
        logits = trainer.network(share * inputs[first] + (1 - share) * inputs[second])
        losses.append(
            share * cross_entropy(logits, labels[first]) + (1 - share) * cross_entropy(logits, labels[second])
        )
    torch.testing.assert_close(trainer.method.objective(batch), sum(losses) / 3)


def test_vrex_equals_its_literal_form(photos):
    trainer = assemble(photos, "vrex", vrex_penalty_anneal_iters=0)
    batch = trainer.batch(0)
    logits, labels = batch.by_domain(trainer.network(batch.inputs)), batch.by_domain(batch.labels)
    losses = np.array([cross_entropy(*pair).item() for pair in zip(logits, labels, strict=True)])
    assert trainer.method.objective(batch).item() == pytest.approx(losses.mean() + 10 * losses.var())


def test_swad_nu_at_zero_equals_swad(photos):
    nudg.train(photos, method="swad-nu", nu=0, out="first", **TINY)
    nudg.train(photos, method="swad", out="second", **TINY)
    torch.testing.assert_close(weights("first"), weights("second"), rtol=0, atol=0)


def test_fish(photos):
    torch.testing.assert_close(
        trained(photos, "fish", meta_lr=0), trained(photos, "erm", steps=0), rtol=0, atol=0
    )
    torch.testing.assert_close(
        trained(photos, "fish", meta_lr=1, sources=["lab"]), trained(photos, "erm", sources=["lab"])
    )


def test_mldg_equals_its_literal_form(photos):
    trainer = assemble(photos, "mldg", lr=0.01, weight_decay=0.1, mldg_beta=2)
    batch = trainer.batch(0)
    inputs, labels = batch.by_domain(batch.inputs), batch.by_domain(batch.labels)
    expected = [torch.zeros_like(parameter) for parameter in trainer.network.parameters()]
    for seen, unseen in ring_pairs(3, trainer.batch(0).random):
        inner = copy.deepcopy(trainer.network)
        cross_entropy(inner(inputs[seen]), labels[seen]).backward()
        torch.optim.Adam(inner.parameters(), lr=0.01, weight_decay=0.1).step()
        (2 * cross_entropy(inner(inputs[unseen]), labels[unseen])).backward()
        expected = [
            total + parameter.grad / 3 for total, parameter in zip(expected, inner.parameters(), strict=True)
        ]
    with mock.patch.object(trainer.method, "apply_gradients") as apply:
        trainer.method.step(batch)
    torch.testing.assert_close(apply.call_args.args[0], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("method", ["dann", "cdann"])
def test_the_discriminator_and_the_classifier_take_turns(photos, method):
    trainer = assemble(photos, method, d_steps_per_g_step=2, grad_penalty=0.1)
    turns = [
        {
            name.partition(".")[0]
            for name in moved(trainer.method, lambda step=step: trainer.method.step(trainer.batch(step)))
        }
        for step in range(5)
    ]
    assert turns == [{"adversary"}, {"network"}, {"adversary"}, {"adversary"}, {"network"}]


def test_danns_gradient_penalty_is_of_each_examples_loss(photos):
    plain, penalised = (assemble(photos, "dann", grad_penalty=weight) for weight in (0, 100))
    batch = plain.batch(0)
    features = torch.randn(18, 64, requires_grad=True)
    losses = cross_entropy(
        plain.method.adversary["discriminator"](features), batch.domain_labels, reduction="none"
    )
    grads = [
        torch.autograd.grad(loss, features, retain_graph=True)[0][row] for row, loss in enumerate(losses)
    ]
    torch.testing.assert_close(
        penalised.method.domain_loss(features, batch),
        losses.mean() + 100 * torch.stack(grads).square().sum(1).mean(),
    )


@pytest.mark.parametrize(
    ("method", "schedule"),
    [
        ("irm", "irm_penalty_anneal_iters"),
        ("vrex", "vrex_penalty_anneal_iters"),
        ("fishr", "penalty_anneal_iters"),
    ],
)
def test_adam_is_reset_when_the_penalty_jumps(photos, method, schedule):
    trainer, counts = assemble(photos, method, **{schedule: 3}), []
    for step in range(5):
        trainer.method.step(trainer.batch(step))
        counts.append(trainer.method.optimizers["main"].state[trainer.network.head.weight]["step"].item())
    assert counts == [1, 2, 3, 1, 2]


def test_mixstyle_leaves_the_network_alone_outside_its_step(photos):
    trainer, plain = assemble(photos, "mixstyle"), assemble(photos)
    inputs = trainer.batch(0).inputs
    for step in range(4):
        trainer.method.objective(trainer.batch(step))
    assert trainer.network.eval()(inputs).equal(plain.network.eval()(inputs))


def test_arm_reads_its_run_of_images_in_any_order(photos):
    trainer = assemble(photos, "arm")
    network, inputs, order = trainer.network.eval(), trainer.batch(0).inputs, torch.randperm(6)
    torch.testing.assert_close(network(inputs[order]), network(inputs)[order])
    assert not torch.allclose(network(inputs[:3]), network(inputs)[:3], atol=1e-7, rtol=0)
    first = network.backbone.body[0][0].weight
    assert first[:, 3].equal(first[:, 0])


def test_mtl_without_memory_uses_the_batch_mean(photos):
    trainer = assemble(photos, "mtl", mtl_ema=1)
    batch = trainer.batch(0)
    by_domain = zip(batch.by_domain(batch.inputs), batch.by_domain(batch.labels), strict=True)
    torch.testing.assert_close(
        trainer.method.objective(batch),
        sum(cross_entropy(trainer.network(inputs), labels) for inputs, labels in by_domain),
    )


def test_miro_starts_at_its_worked_value(photos):
    resnet = {"backbone": "resnet10t", "pretrained": False, "image_size": 32}
    trainer, plain = assemble(photos, "miro", ld=1, **resnet), assemble(photos, **resnet)
    assert (
        trainer.method.objective(trainer.batch(0)) - plain.method.objective(plain.batch(0))
    ).item() == pytest.approx(-5.756463, abs=1e-4)


def test_mdsdis_meta_step_leaves_the_invariant_backbone(photos):
    trainer = assemble(photos, "mdsdi")
    with mock.patch.object(trainer.method, "descend"):
        changed = moved(trainer.method, lambda: trainer.method.step(trainer.batch(0)))
    assert {name.split(".")[1] for name in changed} == {"specific", "head"}


def test_the_warm_start_moves_the_head_alone(photos):
    trainer = assemble(photos, "erm-nu", warm_start_steps=10, warm_start_lr=0.25)
    before = trainer.network.head.bias.clone()
    assert moved(trainer.network, lambda: trainer.warm_start.step(trainer.batch(5))) == {
        "head.weight",
        "head.bias",
    }
    assert (trainer.network.head.bias - before).abs().tolist() == pytest.approx([0.25] * 3, rel=1e-3)


@pytest.mark.parametrize("length", [0, 20])
def test_the_loop_hands_over_after_the_warm_start(photos, length):
    nudg.train(
        photos, method="sma", out="run", warm_start_steps=length, sma_start=1, **TINY | {"eval_every": 1}
    )
    norms = [record["feature_norm"] for record in read_lines("run/metrics.jsonl")]
    assert len(set(norms[:20])) == (1 if length else 20)
    assert norms[20] != norms[19]


def test_adamw_and_the_cosine_schedule_equal_torchs_own(photos):
    options = {
        "optimizer": "adamw",
        "weight_decay": 0.5,
        "lr_schedule": "cosine",
        "lr_warmup_steps": 3,
        "steps": 9,
    }
    trainer = assemble(photos, **options)
    network = copy.deepcopy(trainer.network)
    weights, others = (
        [each for each in network.parameters() if (each.ndim > 1) == kind] for kind in (True, False)
    )
    groups = [{"params": weights, "weight_decay": 0.5}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, TINY["lr"], fused=True)
    phases = [LinearLR(optimizer, 1 / 4, total_iters=3), CosineAnnealingLR(optimizer, 6)]
    schedule = SequentialLR(optimizer, phases, [3])
    for batch in trainer.batches(range(9)):
        optimizer.zero_grad()
        cross_entropy(network(batch.inputs), batch.labels).backward()
        for parameter in network.parameters():  # Fused optimizers read a gradient in its parameter's order.
            parameter.grad = torch.empty_like(parameter).copy_(parameter.grad)
        optimizer.step()
        schedule.step()
        trainer.step = batch.step
        trainer._update(batch)
    torch.testing.assert_close(trainer.network.state_dict(), network.state_dict())


def test_a_scheduled_run_resumes_exactly(photos):
    options = TINY | {"method": "rdm", "optimizer": "adamw", "lr_schedule": "cosine", "lr_warmup_steps": 3}
    nudg.train(photos, out="unbroken", **options)
    with stopped_at(9):
        nudg.train(photos, out="resumed", **options)
    nudg.train(photos, out="resumed", **options)
    torch.testing.assert_close(weights("resumed"), weights("unbroken"), rtol=0, atol=0)


def test_iga_differentiates_attention_twice(photos):
    trainer = assemble(photos, "iga", backbone="test_vit", pretrained=False, image_size=32)
    assert "featurizer.backbone" in " ".join(
        moved(trainer.network, lambda: trainer.method.step(trainer.batch(0)))
    )


def test_dfr_drops_the_shortcut_and_leaves_the_features(photos):
    trainer, random = assemble(photos, "dfr"), np.random.default_rng(0)
    trainer.network.head = torch.nn.Linear(2, 2)

    def sample(counts):
        groups = np.repeat(range(4), counts)
        noise = random.normal(0, [0.3, 0.01], (len(groups), 2))
        return Labelled(
            (np.stack([groups // 2, groups % 2], 1) + noise).astype(np.float32) * 5 + 3, groups // 2, groups
        )

    changed = moved(
        trainer.network,
        lambda: trainer.method.refit(
            trainer.network, sample([95, 5, 5, 95]), sample([300, 30, 30, 300]), random
        ),
    )
    assert changed == {"head.weight", "head.bias"}
    test = sample([0, 500, 500, 0])  # The shortcut is always wrong here, and the best possible is 95.2%.
    assert (
        trainer.network.head(torch.from_numpy(test.features)).argmax(1).numpy() == test.labels
    ).mean() > 0.92
