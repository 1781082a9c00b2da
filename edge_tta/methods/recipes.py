"""Each method as a composition of parts, with its defaults."""

from __future__ import annotations

import math
from collections.abc import Callable

from edge_tta.errors import EdgeTTAError

from . import more_recipes
from .answer import BothModels
from .asr import AdaptiveSelectiveReset, AsrSettings
from .counters import Counters
from .detector import ShiftDetector, can_detect
from .doubt import Doubt
from .first_frames import FirstFramesStatistics
from .fisher import FirstFramesFisher, FisherPenalty
from .health import Monitor
from .levels import Levels, is_flat_by_nature
from .loop import Recipe
from .novelty import NoveltyGate
from .objectives import ClassQuota, EntropyFilter, RedundancyFilter, WaitForStatistics
from .options import Options
from .outliers import Outliers
from .parameters import Parameters, SourceParameters
from .part import BATCH, FEW_CLASSES, Part
from .probe import probe_parts
from .recall import Recall
from .resets import PeriodicReset, RecoveryReset
from .scorer import Scorer
from .source_model import StreamedSource
from .steps import CountedStep, Optimiser, PlainStep, SharpnessAwareStep, Window

# The share of a BatchNorm model's layers that auto adapts. Later layers' statistics describe the
# classes in view, and normalising by them erases a common class. With few classes, each is common.
DEPTH, FEW_CLASSES_DEPTH = 0.75, 0.5
FEWEST_FOR_COSINES = 10  # classes, for EATA's second filter
# In those layers, EATA's weight pulls theta back about as fast as it learns. That restraint is
# kept where a common class is a risk: with few classes, and where the later layers learn too.
PUBLISHED_BETA, EARLY_LAYERS_BETA = 2000.0, 200.0
# Of ln K, the range of ASR's concentration. A model that only grows surer moves it by up to 0.1,
# and one that collapses by 0.3 or more. With few classes, a collapse has less room to show.
ASR_MARGIN = 0.15


class _Kit:
    """Makes the parts for one stream, from the model's traits and the user's options."""

    def __init__(self, source: SourceParameters, options: Options) -> None:
        self.source, self.options = source, options
        self.counters, self.parameters, self.scorer = Counters(), Parameters(source), Scorer(source)
        self.classes = source.manifest.classes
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

    def recipe(self, window: Window | None, *others: Part, skip_top: bool = False) -> Recipe:
        manifest = self.source.manifest
        skip_top = skip_top and not manifest.all_layers
        adapted = sum(2 * site.channels for site in manifest.sites if not (skip_top and site.top))
        others = (*others, *probe_parts(self.parameters, self.counters, window, self.options))
        adapted = min(adapted, 2 * self.parameters.streamed)
        if window is not None and not self.source.measured:
            others = (*others, FirstFramesStatistics(self.source))
        return Recipe(
            self.counters, Monitor(), self.parameters, self.scorer, window, others, adapted
        )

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

    def plain_step(self) -> PlainStep:
        optimiser = self.published_optimiser()
        return PlainStep(self.parameters, self.counters, self.window, self.scorer, optimiser)

    def eata_filters(self, published: bool) -> list[Part]:
        parts: list[Part] = [EntropyFilter(self.entropy_limit, weighted=True)]
        # No prediction's cosine with a uniform m is below 1 / sqrt(K), so the limit must follow K.
        scaled = 0.05 * math.sqrt(1000 / self.classes)
        if limit := self.options.get("eps", scaled if self.classes >= FEWEST_FOR_COSINES else None):
            parts.append(RedundancyFilter(self.scorer, limit, published))
        return parts

    def fisher_penalty(self, beta: float = PUBLISHED_BETA) -> list[Part]:
        weight = self.options.get("beta", beta)
        if self.source.fisher is not None:
            return [FisherPenalty(self.source.fisher, weight)]
        estimate = FirstFramesFisher(self.parameters, self.counters)
        return [estimate, FisherPenalty(estimate.values, weight)]

    def reset_policy(
        self, default: str = "none", asr_margin: float = 0.0, runs_frozen: bool = False
    ) -> list[Part]:
        get = self.options.get
        policy = get("reset", default)
        if policy == "periodic":
            return [PeriodicReset(get("period", 1000 * BATCH))]
        if policy == "recovery":
            return [RecoveryReset(self.classes, self.published)]
        if policy == "asr":
            settings = AsrSettings(
                alpha0=get("alpha0", None),
                mu0=get("mu0", 0.15),
                lambda0=get("lambda0", 5.0),
                r0=get("r0", 0.5),
                lambda_r=get("lambda_r", 20.0),
                margin=asr_margin,
            )
            asr = AdaptiveSelectiveReset(self.parameters, settings)
            every = 1 if self.window >= BATCH else 8
            return [asr] if runs_frozen else [asr, StreamedSource(self.parameters, every)]
        return []


def _frozen(kit: _Kit) -> Recipe:
    return kit.recipe(None)


def _stats(kit: _Kit, *guards: Part) -> Recipe:
    # ASR resets only theta, which stats never moves.
    policy = [] if kit.options.given.get("reset") == "asr" else kit.reset_policy()
    return kit.recipe(Window(kit.parameters, kit.counters, kit.window), *guards, *policy)


def _tent(kit: _Kit) -> Recipe:
    return kit.recipe(kit.plain_step(), *kit.reset_policy())


def _eta(kit: _Kit) -> Recipe:
    return kit.recipe(kit.plain_step(), *kit.eata_filters(kit.published), *kit.reset_policy())


def _eata(kit: _Kit) -> Recipe:
    filters = kit.eata_filters(kit.published)
    return kit.recipe(kit.plain_step(), *filters, *kit.fisher_penalty(), *kit.reset_policy())


def _sar(kit: _Kit) -> Recipe:
    step = SharpnessAwareStep(
        kit.parameters,
        kit.counters,
        kit.window,
        kit.scorer,
        kit.published_optimiser(lr_factor=2.0 if kit.window == 1 else 1.0),
        radius=kit.options.get("rho", 0.05),
        entropy_limit=kit.entropy_limit,
    )
    reliable = EntropyFilter(kit.entropy_limit, weighted=False)
    return kit.recipe(step, reliable, *kit.reset_policy("recovery"), skip_top=True)


def _auto(kit: _Kit) -> Recipe:
    source, parameters = kit.source, kit.parameters
    detects = can_detect(source)
    novelty, doubt = NoveltyGate(kit.counters), Doubt(counts_repeats=not detects)
    guards: list[Part] = [novelty, doubt, BothModels(parameters, doubt, kit.scorer)]
    detector = None
    if detects:
        gates = not kit.options.get("always", False)
        guards.append(detector := ShiftDetector(parameters, novelty, doubt, gates))
    if kit.options.get("levels", not is_flat_by_nature(source.bundle)):
        guards.append(Levels(None if detects else doubt))
    streams, sites = source.manifest.has_statistics, source.manifest.sites
    early_only = streams and not (kit.transformer or source.manifest.all_layers)
    if early_only:
        depth = FEW_CLASSES_DEPTH if kit.classes <= FEW_CLASSES else DEPTH
        parameters.streamed = sum(site.channels for site in sites[: math.ceil(depth * len(sites))])
    if streams:
        guards.append(Outliers(parameters))
    if streams and source.manifest.integer_convolutions:
        # Its backward pass runs in float, and costs several of its forward passes.
        return _stats(kit, *guards)

    # Without BatchNorm statistics, gradients bring the whole gain, so steps come sooner and larger.
    count, lr = (16, 2.5e-4) if streams else (8, 5e-4)
    window = kit.options.get("window", count)
    optimiser = kit.optimiser(lr * min(window / count, 1), nesterov=False)
    if kit.classes < FEWEST_FOR_COSINES:
        guards.append(ClassQuota(kit.classes, window))
    beta = EARLY_LAYERS_BETA if early_only and kit.classes > FEW_CLASSES else PUBLISHED_BETA
    margin = ASR_MARGIN * math.log(kit.classes) if kit.classes > FEW_CLASSES else 0.0
    policy = kit.reset_policy("asr", margin, runs_frozen=True)
    if detector:
        asr = next((part for part in policy if isinstance(part, AdaptiveSelectiveReset)), None)
        guards.append(Recall(parameters, detector, asr))
    return kit.recipe(
        CountedStep(parameters, kit.counters, window, kit.scorer, optimiser),
        *kit.eata_filters(published=False),
        WaitForStatistics(parameters, BATCH if streams else 0),
        *guards,
        *kit.fisher_penalty(beta),
        *policy,
    )


METHODS: dict[str, Callable[[_Kit], Recipe]] = {
    "frozen": _frozen,
    "stats": _stats,
    "tent": _tent,
    "eta": _eta,
    "eata": _eata,
    "sar": _sar,
    "rdumb": more_recipes.rdumb,
    "roid": more_recipes.roid,
    "adacontrast": more_recipes.adacontrast,
    "auto": _auto,
}


def check_method(method: str) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise EdgeTTAError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")


def compose(method: str, source: SourceParameters, options: Options) -> Recipe:
    check_method(method)
    if not source.measured:  # the stream measures it, so it needs a copy of its own
        source = SourceParameters(source.bundle, source.kernels)
    return METHODS[method](_Kit(source, options))
