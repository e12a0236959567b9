"""Where gradient steps start: from BatchNorm statistics of the user's data, and a head solved on top of them."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from transferkit.analysis.answer_key import AnswerKey
from transferkit.data.labelled import Labelled
from transferkit.models.devices import Batching
from transferkit.models.head import Head
from transferkit.targets import Number
from transferkit.training import solver
from transferkit.training.cache import Rows
from transferkit.training.feed import Feed
from transferkit.training.problem import problems_for

if TYPE_CHECKING:
    from transferkit.training.module import TransferModel

# Steps will move the features, so samples are start enough.
EXAMPLES_FOR_STATISTICS = 128
EXAMPLES_FOR_HEAD = 2_000
# Under a head that already fits the training set, the layers below have nothing to learn. A blunt, unsure one points
# them the right way and leaves them the work.
START_REGULARIZATION = 30.0
START_SHARPNESS = 0.1


def adapting_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm) and module.training]


def solve_head(model: "TransferModel", feed: Feed, labelled: Labelled, class_weights: dict[str, np.ndarray]) -> Head:
    def pass_over(positions: np.ndarray, length: int) -> torch.Tensor:
        def work(part: np.ndarray, span: slice) -> torch.Tensor:
            return model.features(feed.inputs(part[span], np.zeros_like(part[span])))

        parts, batching = np.array_split(positions, math.ceil(len(positions) / length)), Batching(length)
        with model.compute.frozen({}):
            return torch.cat([each for part in parts for each in batching.over(len(part), partial(work, part))])

    features: Rows
    positions = np.arange(len(feed.rows))
    if feed.stored and model.tune_last == 1:
        features = feed.features
    else:
        # In train mode these layers use each batch's statistics, and a head solved on the old ones would not fit.
        norms = {norm: norm.momentum for norm in adapting_norms(model)}
        with model.backbone.evaluating():
            for norm in norms:
                norm.train().reset_running_stats()
                norm.momentum = None  # A plain average over the batches.
            if norms:
                pass_over(np.random.default_rng(0).permutation(positions)[:EXAMPLES_FOR_STATISTICS], 32)
            for norm, momentum in norms.items():
                norm.eval().momentum = momentum
            positions = labelled.sample_positions(feed.rows, EXAMPLES_FOR_HEAD)
            features = pass_over(positions, model.backbone.batch_size(model.compute))
    key = AnswerKey(model.targets, feed.truths, labelled.units[feed.rows]).part(positions)
    blocks = model.backbone.blocks_at(model.backbone.place)
    problems = problems_for(features, key, class_weights, model.compute.solver_device, blocks=blocks)
    given = None if model.settings.regularization == "auto" else model.settings.regularization
    if model.tune_last == 1:
        return solver.solve(problems, "linear", given).head
    head = solver.solve(problems, "linear", given or START_REGULARIZATION).head
    # A number has no confidence to blunt.
    blunting = [1.0 if isinstance(each, Number) else START_SHARPNESS for each in model.targets.values()]
    head.sharpen(torch.tensor(blunting).repeat_interleave(torch.tensor([*map(len, model.targets.values())])))
    return head
