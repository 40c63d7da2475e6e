from . import sb3 as sb3
from . import training as training
from .buffers.collate import InPlaceSampler as InPlaceSampler
from .buffers.collate import stack_tensors as stack_tensors
from .buffers.hindsight import HERReplayBuffer as HERReplayBuffer
from .buffers.predicates import TrajectoryPredicate as TrajectoryPredicate
from .buffers.predicates import traj as traj
from .buffers.prioritized import PrioritizedReplayBuffer as PrioritizedReplayBuffer
from .buffers.prioritized import (
    TensorDictPrioritizedReplayBuffer as TensorDictPrioritizedReplayBuffer,
)
from .buffers.rate_limited import RateLimitedReplayBuffer as RateLimitedReplayBuffer
from .buffers.replay_buffer import ReplayBuffer as ReplayBuffer
from .buffers.splitting import filter_trajectories as filter_trajectories
from .buffers.splitting import find_start_stop_traj as find_start_stop_traj
from .buffers.splitting import iter_trajectories as iter_trajectories
from .buffers.tensordict_buffer import TensorDictReplayBuffer as TensorDictReplayBuffer
from .buffers.trajectory import Trajectory as Trajectory
from .buffers.transforms import Compose as Compose
from .buffers.updates import ConditionalUpdateResult as ConditionalUpdateResult
from .checkpoint.folder import CheckpointError as CheckpointError
from .checkpoint.group import CheckpointGroup as CheckpointGroup
from .dataloader import ReplayBufferDataset as ReplayBufferDataset
from .dataloader import StorageDataset as StorageDataset
from .dataloader import tensordict_collate as tensordict_collate
from .datasets.minari import load_minari as load_minari
from .datasets.offline import OfflineToOnlineReplayBuffer as OfflineToOnlineReplayBuffer
from .datasets.prefill import prefill_replay_buffer as prefill_replay_buffer
from .distributed.buffer import RayReplayBuffer as RayReplayBuffer
from .distributed.collector import RayCollector as RayCollector
from .distributed.rpc import RemoteTensorDictReplayBuffer as RemoteTensorDictReplayBuffer
from .distributed.shard import ShardError as ShardError
from .ensembles.buffer import ReplayBufferEnsemble as ReplayBufferEnsemble
from .ensembles.parts import SamplerEnsemble as SamplerEnsemble
from .ensembles.parts import StorageEnsemble as StorageEnsemble
from .ensembles.parts import WriterEnsemble as WriterEnsemble
from .reopening import attach as attach
from .reopening import load as load
from .samplers.base import Sampler as Sampler
from .samplers.consuming import ConsumingSampler as ConsumingSampler
from .samplers.prioritized import PrioritizedSampler as PrioritizedSampler
from .samplers.prioritized_slices import PrioritizedSliceSampler as PrioritizedSliceSampler
from .samplers.prompt_groups import PromptGroupSampler as PromptGroupSampler
from .samplers.schedulers import LambdaScheduler as LambdaScheduler
from .samplers.schedulers import LinearScheduler as LinearScheduler
from .samplers.schedulers import ParameterScheduler as ParameterScheduler
from .samplers.schedulers import SchedulerList as SchedulerList
from .samplers.schedulers import StepScheduler as StepScheduler
from .samplers.slice_epochs import SliceSamplerWithoutReplacement as SliceSamplerWithoutReplacement
from .samplers.slice_epochs import StreamingSliceSampler as StreamingSliceSampler
from .samplers.slices import SliceSampler as SliceSampler
from .samplers.staleness import StalenessAwareSampler as StalenessAwareSampler
from .samplers.uniform import RandomSampler as RandomSampler
from .samplers.uniform import SamplerWithoutReplacement as SamplerWithoutReplacement
from .storages.base import Storage as Storage
from .storages.checkpointers import DEFAULT_DONE_KEYS as DEFAULT_DONE_KEYS
from .storages.checkpointers import (
    CompressedListStorageCheckpointer as CompressedListStorageCheckpointer,
)
from .storages.checkpointers import Flat2TED as Flat2TED
from .storages.checkpointers import FlatStorageCheckpointer as FlatStorageCheckpointer
from .storages.checkpointers import H5Combine as H5Combine
from .storages.checkpointers import H5Split as H5Split
from .storages.checkpointers import H5StorageCheckpointer as H5StorageCheckpointer
from .storages.checkpointers import ListStorageCheckpointer as ListStorageCheckpointer
from .storages.checkpointers import Nested2TED as Nested2TED
from .storages.checkpointers import NestedStorageCheckpointer as NestedStorageCheckpointer
from .storages.checkpointers import StorageCheckpointerBase as StorageCheckpointerBase
from .storages.checkpointers import StorageEnsembleCheckpointer as StorageEnsembleCheckpointer
from .storages.checkpointers import TED2Flat as TED2Flat
from .storages.checkpointers import TED2Nested as TED2Nested
from .storages.checkpointers import TensorStorageCheckpointer as TensorStorageCheckpointer
from .storages.compressed import CompressedListStorage as CompressedListStorage
from .storages.frames import FrameStorage as FrameStorage
from .storages.lists import ListStorage as ListStorage
from .storages.ragged import LazyStackStorage as LazyStackStorage
from .storages.tensors import LazyMemmapStorage as LazyMemmapStorage
from .storages.tensors import LazyTensorStorage as LazyTensorStorage
from .storages.tensors import TensorStorage as TensorStorage
from .training.collecting.collector import Collector as Collector
from .units.base import SampleUnit as SampleUnit
from .units.base import Transition as Transition
from .units.hindsight import HindsightStrategy as HindsightStrategy
from .units.n_step import NStep as NStep
from .units.sequence import Sequence as Sequence
from .units.subgoals import SubgoalTriplet as SubgoalTriplet
from .writers.base import ImmutableDatasetWriter as ImmutableDatasetWriter
from .writers.base import Writer as Writer
from .writers.max_value import TensorDictMaxValueWriter as TensorDictMaxValueWriter
from .writers.round_robin import RoundRobinWriter as RoundRobinWriter
from .writers.round_robin import TensorDictRoundRobinWriter as TensorDictRoundRobinWriter

__version__: str
__all__: list[str]
