"""A windowed model for tests of the serial link, to which its features make no difference."""

from functools import cache

from kilofit.trainer.learners import make_learner
from kilofit.trainer.preprocessing.windowing import to_windows
from kilofit.trainer.training import train
from support.gestures import load_gesture_samples


@cache
def train_link_model(size=24, hop=5):
    """Return a model with a novelty detector, which is quick to train and to emulate."""
    samples = load_gesture_samples()
    samples = samples.select_rows((samples.recording_ids % 4 == 0).nonzero()[0])
    windows = to_windows(samples, size, hop, features="statistics")
    return train(make_learner("linear", {}), windows, 2, reject=True)
