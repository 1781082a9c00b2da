"""Second implementations of ROID and AdaContrast, on autograd and torch.optim.

They are written from the methods' descriptions, and share only the random views with the package.
"""

import copy

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize

from edge_tta.methods.parts import views
from support import entropy, tensor_of, theta_tensors
from torch_methods import TorchMethod


def likelihood_ratio(logits):
    clipped = logits.softmax(0).clamp(max=0.99)
    return -(clipped * (clipped / (1 - clipped) + 1e-5).log()).sum()


def symmetric_cross_entropy(z, u):
    return -0.5 * (z.softmax(0) * u.log_softmax(0) + u.softmax(0) * z.log_softmax(0)).sum()


class TorchField(TorchMethod):
    def __init__(self, module, window, lr):
        super().__init__(module, None, window, lr)
        self.optimiser = torch.optim.SGD(self.theta, lr, momentum=0.9, nesterov=True)
        self.even = torch.full([module[1].out_features], 1 / module[1].out_features).double()

    def __call__(self, frame):
        logits = self.module(tensor_of(frame).double())[0]
        of_frame = dict(self.inputs)
        answer = self.learn(frame, logits)
        self.inputs = of_frame  # views leave the statistics alone
        self.frames += 1
        self._stream_statistics()
        if self.frames % self.window == 0:
            self.close()
            self.module.zero_grad()
        return answer.detach().numpy()


class TorchRoid(TorchField):
    def __init__(self, module, window, lr):
        super().__init__(module, window, lr)
        self.m, self.prior, self.history, self.pending = self.even, self.even, [], []

    def learn(self, frame, logits):
        p = logits.detach().softmax(0)
        own = 1 - torch.cosine_similarity(p, self.m, 0).item(), -entropy(logits).item()
        if self.window < 64:
            self.backward(frame, own, self.history[-64:])
        self.history.append(own)
        self.pending.append((frame, p))
        self.prior = self.prior.lerp(p, 1 / 64)
        smoothing = max(1 / 64, 1 / len(p)) / self.prior.max()
        return (
            (logits - logits.mean()) * len(p) * (self.prior + smoothing) / (1 + smoothing * len(p))
        )

    def backward(self, frame, own, others):
        weight = 1.0
        if len(others) > 1:
            low, high = np.min(others, 0), np.max(others, 0)
            if own[0] < np.mean(others, 0)[0]:
                return
            weight = np.exp(3 * np.prod(np.clip((own - low) / (high - low), 0, 1)))
        view = views.roid_view(
            frame, np.random.default_rng((self.frames - (self.window >= 64)) // self.window)
        )
        z, u = (self.module(tensor_of(each).double())[0] for each in (frame, view))
        (weight * (likelihood_ratio(z) + symmetric_cross_entropy(z, u)) / self.window).backward()

    def close(self):
        if self.window >= 64:
            own = self.history[-self.window :]
            for (frame, _), each in zip(self.pending, own, strict=True):
                self.backward(frame, each, own)
        if self.theta[0].grad is not None:
            self.optimiser.step()
            self.updates += 1
        share = self.window / 64
        self.m = self.m.lerp(torch.stack([p for _, p in self.pending]).mean(0), 1 - 0.9**share)
        self.pending = []
        sources = self.source.split([len(tensor) for tensor in self.theta])
        for tensor, source in zip(self.theta, sources, strict=True):
            tensor.data.lerp_(source, 1 - 0.99**share)


class TorchAdaContrast(TorchField):
    def __init__(self, module, window, lr, bank, queue, warm_up):
        super().__init__(module, window, lr)
        self.encoder, self.mean = copy.deepcopy(module).double(), self.even
        self.bank, self.queue, self.lengths, self.warm_up = [], [], (bank, queue), warm_up
        self.relabelled = 0

    def learn(self, frame, answer):
        random = np.random.default_rng(self.frames)
        kinds = views.weak_view, views.strong_view, views.strong_view
        weak, query, key = (tensor_of(view(frame, random)).double() for view in kinds)
        for theirs, ours in zip(self.encoder.buffers(), self.module.buffers(), strict=True):
            theirs.copy_(ours)
        with torch.no_grad():
            label, feature = self.module(weak).argmax(), self.module[0](weak)[0]
            if self.frames >= self.warm_up:
                nearest = sorted(self.bank, key=lambda row: -(row[0] @ feature))[:10]
                own, label = label, sum(p for _, p in nearest).argmax()
                self.relabelled += int(own != label)
            own_key = normalize(self.encoder[0](key))[0]
            entry = normalize(self.encoder[0](weak))[0], self.encoder(weak)[0].softmax(0)

        feature = self.module[0](query)[0]
        logits = self.module[1](feature)
        keys = torch.stack([own_key, *(each for each, other in self.queue if other != label)])
        contrast = cross_entropy(keys @ normalize(feature, dim=0) / 0.07, torch.tensor(0))
        mean = self.mean.lerp(logits.softmax(0), 0.01)
        diversity = (mean * (mean + 1e-8).log()).sum() / 0.01
        ((cross_entropy(logits, label) + contrast + diversity) / self.window).backward()
        self.mean = mean.detach()
        self.bank = [*self.bank, entry][-self.lengths[0] :]
        self.queue = [*self.queue, (own_key, label)][-self.lengths[1] :]
        return answer

    def close(self):
        self.optimiser.step()
        self.updates += 1
        for theirs, ours in zip(theta_tensors(self.encoder), self.theta, strict=True):
            theirs.data.lerp_(ours.data, 1 - 0.999 ** (self.window / 64))
