"""Flat optimizers do what torch's do on the model's own parameters."""

import copy

import pytest
import torch

from tests.harness.tiny import tiny_model
from yolo_accel.config import Config
from yolo_accel.training.optimizers import NEW_UPDATE_SIZE, SECOND_BETA, make_optimizer, orthogonalised
from yolo_accel.training.parameters import FlatParameters, freeze

LR, DECAY = 0.01, 0.1


def flat_optimizer(name, model):
    flat = FlatParameters(model.to(memory_format=torch.channels_last), pretrained=())
    gradients = torch.zeros(flat.trained_size)
    optimizer = make_optimizer(Config(optimizer=name, weight_decay=DECAY), flat, gradients, torch.float32)
    for group in optimizer.param_groups:
        group["lr"] = LR
    optimizer.found_inf = torch.zeros(())
    return flat, gradients, optimizer


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_updates_equal_those_of_torch(name):
    model = tiny_model()
    twin = copy.deepcopy(model)
    flat, gradients, ours = flat_optimizer(name, model)
    groups = [{"params": [p], "weight_decay": DECAY * (p.ndim > 1)} for p in twin.parameters()]
    theirs = (
        torch.optim.AdamW(groups, LR, (0.9, SECOND_BETA))
        if name == "adamw"
        else torch.optim.SGD(groups, LR, 0.9, nesterov=True)
    )
    for _ in range(3):
        for key, parameter in twin.named_parameters():
            parameter.grad = torch.randn_like(parameter)
            flat.named(gradients)[key].copy_(parameter.grad)
        ours.step(), theirs.step()
    torch.testing.assert_close(dict(model.named_parameters()), dict(twin.named_parameters()))


def test_muon_moves_each_hidden_matrix_along_its_orthogonalised_gradient():
    model = tiny_model()
    flat, gradients, optimizer = flat_optimizer("muon", model)
    before, given = flat.named(flat.values.clone()), flat.named(gradients.normal_().clone())
    optimizer.step()
    hidden = [name for role, names in flat.roles.items() if role.kind == "hidden" for name in names]
    assert "layers.1.conv.weight" in hidden and "layers.0.conv.weight" not in hidden
    for name, parameter in model.named_parameters():
        update = (before[name] * (1 - LR * DECAY * (parameter.ndim > 1)) - parameter.detach()) / LR
        if name in hidden:
            left, _, right = torch.linalg.svd(given[name].flatten(1), full_matrices=False)
            assert torch.cosine_similarity(update.flatten(), (left @ right).flatten(), 0) > 0.97
            assert 0.14 < update.square().mean().sqrt() < 0.24
        else:
            torch.testing.assert_close(update, given[name].sign(), atol=1e-2, rtol=0)


def test_muon_takes_each_block_of_64_rows_by_itself():
    shapes = [(128, 96), (64, 96), (5, 7), (5, 7), (192, 96), (80, 96)]
    model = torch.nn.ModuleList(torch.nn.Linear(columns, rows, bias=False) for rows, columns in shapes)
    flat, gradients, optimizer = flat_optimizer("muon", model)
    flat.values.zero_()
    given = flat.named(gradients.normal_().clone())
    optimizer.step()
    for name, weight in model.named_parameters():
        blocks = given[name].view(-1, len(weight) if len(weight) % 64 else 64, weight.shape[1])
        expected = -LR * NEW_UPDATE_SIZE * max(blocks.shape[1:]) ** 0.5 * orthogonalised(blocks)
        torch.testing.assert_close(weight.detach(), expected.view_as(weight), atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_brings_singular_values_near_1(shape):
    values = torch.linalg.svdvals(
        orthogonalised(1e-4 * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)))
    )
    assert values.min() > 0.65 and values.max() < 1.25


@pytest.mark.parametrize("name", ["adamw", "sgd", "muon"])
def test_a_skipped_step_changes_nothing(name):
    flat, gradients, optimizer = flat_optimizer(name, tiny_model())
    gradients.normal_()
    optimizer.step()
    before = copy.deepcopy((flat.values, optimizer.state_dict()["state"]))
    gradients.fill_(torch.nan)
    optimizer.found_inf.fill_(1)
    optimizer.step()
    torch.testing.assert_close((flat.values, optimizer.state_dict()["state"]), before, atol=0, rtol=0)


def test_frozen_layers_keep_their_weights_and_statistics():
    model = tiny_model()
    freeze(model, layers=2, statistics=False, dtype=torch.float32)
    flat, gradients, optimizer = flat_optimizer("adamw", model)
    before = flat.named(flat.values.clone())
    model(torch.rand(2, 3, 64, 64))
    gradients.normal_()
    optimizer.step()
    unchanged = {name for name, tensor in flat.named(flat.values).items() if torch.equal(tensor, before[name])}
    assert unchanged == {name for name in before if name.startswith(("layers.0.", "layers.1."))}


def test_frozen_layers_compute_what_they_did_before_they_were_folded():
    model, images = tiny_model(), torch.rand(2, 3, 64, 64)
    model(images)  # statistics that are not the identity's
    expected = model.eval()(images)
    freeze(model, layers=3, statistics=True, dtype=torch.float32)
    torch.testing.assert_close(model(images), expected)


def test_shared_batchnorm_still_trains_once_it_is_flat():
    model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(tiny_model())
    flat = FlatParameters(model, pretrained=())
    before = flat.buffers.clone()
    model(torch.rand(2, 3, 64, 64))
    assert not torch.equal(flat.buffers, before)
