from . import fields as fields
from . import sb3 as sb3
from . import training as training
from .api.adapters.transforms import Compose as Compose
from .api.buffers.collate import InPlaceSampler as InPlaceSampler
from .api.buffers.collate import stack_tensors as stack_tensors
from .api.buffers.hindsight import HERReplayBuffer as HERReplayBuffer
from .api.buffers.predicates import TrajectoryPredicate as TrajectoryPredicate
from .api.buffers.predicates import traj as traj
from .api.buffers.prioritized import PrioritizedReplayBuffer as PrioritizedReplayBuffer
from .api.buffers.prioritized import (
    TensorDictPrioritizedReplayBuffer as TensorDictPrioritizedReplayBuffer,
)
from .api.buffers.rate_limited import RateLimitedReplayBuffer as RateLimitedReplayBuffer
from .api.buffers.replay_buffer import ReplayBuffer as ReplayBuffer
from .api.buffers.splitting import filter_trajectories as filter_trajectories
from .api.buffers.splitting import find_start_stop_traj as find_start_stop_traj
from .api.buffers.splitting import iter_trajectories as iter_trajectories
from .api.buffers.tensordict_buffer import TensorDictReplayBuffer as TensorDictReplayBuffer
from .api.buffers.trajectory import Trajectory as Trajectory
from .api.buffers.updates import ConditionalUpdateResult as ConditionalUpdateResult
from .api.dataloader import ReplayBufferDataset as ReplayBufferDataset
from .api.dataloader import StorageDataset as StorageDataset
from .api.dataloader import tensordict_collate as tensordict_collate
from .api.ensembles.buffer import ReplayBufferEnsemble as ReplayBufferEnsemble
from .api.ensembles.parts import SamplerEnsemble as SamplerEnsemble
from .api.ensembles.parts import StorageEnsemble as StorageEnsemble
from .api.ensembles.parts import WriterEnsemble as WriterEnsemble
from .api.group import CheckpointGroup as CheckpointGroup
from .api.samplers.base import Sampler as Sampler
from .api.samplers.consuming import ConsumingSampler as ConsumingSampler
from .api.samplers.prioritized import PrioritizedSampler as PrioritizedSampler
from .api.samplers.prompt_groups import PromptGroupSampler as PromptGroupSampler
from .api.samplers.schedulers import LambdaScheduler as LambdaScheduler
from .api.samplers.schedulers import LinearScheduler as LinearScheduler
from .api.samplers.schedulers import ParameterScheduler as ParameterScheduler
from .api.samplers.schedulers import SchedulerList as SchedulerList
from .api.samplers.schedulers import StepScheduler as StepScheduler
from .api.samplers.slices import PrioritizedSliceSampler as PrioritizedSliceSampler
from .api.samplers.slices import SliceSampler as SliceSampler
from .api.samplers.slices import (
    SliceSamplerWithoutReplacement as SliceSamplerWithoutReplacement,
)
from .api.samplers.slices import StreamingSliceSampler as StreamingSliceSampler
from .api.samplers.staleness import StalenessAwareSampler as StalenessAwareSampler
from .api.samplers.uniform import RandomSampler as RandomSampler
from .api.samplers.uniform import SamplerWithoutReplacement as SamplerWithoutReplacement
from .api.storages.base import Storage as Storage
from .api.storages.checkpointers import DEFAULT_DONE_KEYS as DEFAULT_DONE_KEYS
from .api.storages.checkpointers import (
    CompressedListStorageCheckpointer as CompressedListStorageCheckpointer,
)
from .api.storages.checkpointers import Flat2TED as Flat2TED
from .api.storages.checkpointers import FlatStorageCheckpointer as FlatStorageCheckpointer
from .api.storages.checkpointers import H5Combine as H5Combine
from .api.storages.checkpointers import H5Split as H5Split
from .api.storages.checkpointers import H5StorageCheckpointer as H5StorageCheckpointer
from .api.storages.checkpointers import ListStorageCheckpointer as ListStorageCheckpointer
from .api.storages.checkpointers import Nested2TED as Nested2TED
from .api.storages.checkpointers import NestedStorageCheckpointer as NestedStorageCheckpointer
from .api.storages.checkpointers import StorageCheckpointerBase as StorageCheckpointerBase
from .api.storages.checkpointers import StorageEnsembleCheckpointer as StorageEnsembleCheckpointer
from .api.storages.checkpointers import TED2Flat as TED2Flat
from .api.storages.checkpointers import TED2Nested as TED2Nested
from .api.storages.checkpointers import TensorStorageCheckpointer as TensorStorageCheckpointer
from .api.storages.frames import FrameStorage as FrameStorage
from .api.storages.lists import CompressedListStorage as CompressedListStorage
from .api.storages.lists import LazyStackStorage as LazyStackStorage
from .api.storages.lists import ListStorage as ListStorage
from .api.storages.tensors import LazyMemmapStorage as LazyMemmapStorage
from .api.storages.tensors import LazyTensorStorage as LazyTensorStorage
from .api.storages.tensors import TensorStorage as TensorStorage
from .api.units.base import SampleUnit as SampleUnit
from .api.units.base import Transition as Transition
from .api.units.hindsight import HindsightStrategy as HindsightStrategy
from .api.units.n_step import NStep as NStep
from .api.units.windows import Sequence as Sequence
from .api.units.windows import SubgoalTriplet as SubgoalTriplet
from .api.units.windows import Window as Window
from .api.writers.base import ImmutableDatasetWriter as ImmutableDatasetWriter
from .api.writers.base import Writer as Writer
from .api.writers.max_value import TensorDictMaxValueWriter as TensorDictMaxValueWriter
from .api.writers.round_robin import RoundRobinWriter as RoundRobinWriter
from .api.writers.round_robin import TensorDictRoundRobinWriter as TensorDictRoundRobinWriter
from .checkpoint.folder import CheckpointError as CheckpointError
from .datasets.buffer import DatasetBuffer as DatasetBuffer
from .datasets.buffer import open_dataset as open_dataset
from .datasets.export import export_dataset as export_dataset
from .datasets.minari import load_minari as load_minari
from .datasets.offline import OfflineToOnlineReplayBuffer as OfflineToOnlineReplayBuffer
from .datasets.prefill import prefill_replay_buffer as prefill_replay_buffer
from .distributed.attaching import attach as attach
from .distributed.attaching import unlink as unlink
from .distributed.buffer import RayReplayBuffer as RayReplayBuffer
from .distributed.client.pipelined import PipelinedWriter as PipelinedWriter
from .distributed.collector import RayCollector as RayCollector
from .distributed.errors import ShardError as ShardError
from .distributed.rollout_queue.handle import RayRolloutQueue as RayRolloutQueue
from .distributed.rpc import RemoteTensorDictReplayBuffer as RemoteTensorDictReplayBuffer
from .loading.checkpoints import load as load
from .rollouts.job import Job as Job
from .rollouts.queue import RolloutQueue as RolloutQueue
from .rollouts.settings import LeaseLost as LeaseLost
from .rollouts.settings import QueueClosed as QueueClosed
from .training.collecting.collector import Collector as Collector

__version__: str
__all__: list[str]
