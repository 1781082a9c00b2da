"""What a method is given to build on: the model, the user's options, and one stream's buffers."""

from __future__ import annotations

import math

from edge_tta.runtime.source import SourceParameters

from .averages import BATCH
from .counters import Counters
from .gradients import GradientSum
from .method import Optimiser
from .options import Options
from .parameters import Parameters
from .scorer import Scorer

FEW_CLASSES = 20  # up to this many, every class is a common one


class Setup:
    def __init__(self, source: SourceParameters, options: Options) -> None:
        self.source, self.options, self.classes = source, options, source.manifest.classes
        self.counters, self.parameters, self.scorer = Counters(), Parameters(source), Scorer(source)
        self.gradients = GradientSum(source, self.counters)  # the window's
        sites = source.manifest.sites
        self.transformer = 2 * sum(site.kind in ("layer", "rms") for site in sites) > len(sites)

    @property
    def window(self) -> int:
        return self.options.get("window", BATCH)

    @property
    def published(self) -> bool:
        """The papers' setting, where methods run exactly as their authors wrote them."""
        return self.classes == 1000 and self.window >= BATCH

    @property
    def entropy_limit(self) -> float:
        return self.options.get("entropy_limit", 0.4 * math.log(self.classes))

    def theta_length(self, layers: int | None) -> int:
        return 2 * sum(site.channels for site in self.source.manifest.sites[:layers])

    def optimiser(self, lr: float, nesterov: bool) -> Optimiser:
        get = self.options.get
        return Optimiser(get("lr", lr), get("momentum", 0.9), get("nesterov", nesterov))

    def published_optimiser(self, lr_factor: float = 1.0) -> Optimiser:
        """The rates of SAR's script. ASR's authors use Nesterov, and ResNet's rate for ViT too."""
        with_asr = self.options.get("reset", None) == "asr"
        if self.transformer and not with_asr:
            lr = 1e-3 * self.window / BATCH
        else:
            lr = 2.5e-4 * min(2 * self.window / BATCH, 1)
        return self.optimiser(lr_factor * lr, nesterov=with_asr)

    def proportional_optimiser(self) -> Optimiser:
        """In proportion to the window, as the averages are, so that a frame moves theta as far."""
        return self.optimiser(2.5e-4 * min(self.window / BATCH, 1), nesterov=True)
