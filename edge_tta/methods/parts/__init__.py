"""What every method is made from: theta, the scorer, sums of gradients, health and state."""

from .averages import (
    BATCH,
    FAST,
    MIDDLING,
    RELEASE,
    SLOW,
    SPANS,
    filtered_rate,
    moving_rate,
    rise,
    window_rate,
)
from .counters import Counters, Stats
from .gradients import GradientSum, Replayed, Term
from .health import Cause, HealthLog, Status
from .method import Frame, Loss, Method, Optimiser, Penalty, Plan
from .options import Options
from .outliers import Outliers
from .parameters import Parameters, StreamedModel
from .saved import Saved, checked, state_of
from .scorer import Scorer
from .setup import FEW_CLASSES, Setup
from .window import Closed, KeptPictures, Window
