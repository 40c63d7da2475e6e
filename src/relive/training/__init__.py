"""Collect experience from Gymnasium environments and train on it."""

from relive.training.collector import Collector
from relive.training.evaluation import evaluate
from relive.training.exploration import EGreedyModule
from relive.training.hooks import (
    CountFramesLog,
    LogScalar,
    LogValidationReward,
    ReplayBufferTrainer,
)
from relive.training.loggers import CSVLogger
from relive.training.losses.dqn import DQNLoss
from relive.training.networks import QValueActor
from relive.training.policy_file import load_policy
from relive.training.target_updaters import HardUpdate, SoftUpdate
from relive.training.trainer import Trainer

__all__ = [
    "CSVLogger",
    "Collector",
    "CountFramesLog",
    "DQNLoss",
    "EGreedyModule",
    "HardUpdate",
    "LogScalar",
    "LogValidationReward",
    "QValueActor",
    "ReplayBufferTrainer",
    "SoftUpdate",
    "Trainer",
    "evaluate",
    "load_policy",
]
