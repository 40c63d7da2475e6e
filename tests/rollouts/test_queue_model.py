"""Random calls to a queue, compared with a plain model, in RELIVE_MODEL_RUNS seeded runs."""

from __future__ import annotations

import copy
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
import torch
from queues import A_FEW_LINES, FIELDS, ids_of

import relive

RUNS, CALLS = int(os.environ.get("RELIVE_MODEL_RUNS", 9)), 200
STAGES = ["reward", "judge", "train"]
FILLS = {"reward": "reward", "judge": "why", "train": "loss"}
FATES = ("done", "stale", "dropped", "cancelled", "failed")


@dataclass(eq=False)
class Group:
    serial: int
    arrivals: int = 0
    fate: str | None = None
    ended_at: int = 0


@dataclass(eq=False)
class Rollout:
    values: dict
    group: Group
    acknowledged: set = field(default_factory=set)
    tries: Counter = field(default_factory=Counter)


@dataclass(eq=False)
class Lease:
    stage: str
    rollouts: list
    rank: int = 0
    step: dict = field(default_factory=dict)  # which the leases of one step share
    is_held: bool = True


class Model:
    def __init__(self, capacity, stages, group_size, max_staleness, max_tries):
        self.capacity, self.stages, self.group_size = capacity, stages, group_size
        self.max_staleness, self.max_tries = max_staleness, max_tries
        self.live, self.leases, self.seen, self.latest = [], [], set(), {}
        self.version, self.counts = 0, Counter()

    def put(self, rows):
        """None if there is no room."""
        fresh = {}
        for row in rows:
            if row["id"] not in self.seen:
                fresh.setdefault(row["id"], row)
        if len(self.live) + len(fresh) > self.capacity:
            return None
        for row in fresh.values():
            self.counts["put"] += 1
            group = self.latest.get(row["group"])
            is_newer = group and group.fate and row.get("policy_version", 0) > group.ended_at
            if not group or is_newer or self.is_complete(group):
                group = self.latest[row["group"]] = Group(self.counts["put"])
            group.arrivals += 1
            if group.fate:
                self.counts[group.fate] += 1
            else:
                self.live.append(Rollout(dict(row), group))
        self.seen |= set(fresh)
        self.counts["duplicates"] += len(rows) - len(fresh)
        return len(fresh)

    def is_complete(self, group):
        return group.arrivals == self.group_size

    def members(self, group):
        return [each for each in self.live if each.group is group]

    def groups(self, rollouts):
        return sorted({each.group for each in rollouts}, key=lambda group: group.serial)

    def leased(self, stage):
        return [each for lease in self.leases if lease.stage == stage for each in lease.rollouts]

    def is_free(self, rollout, stage):
        return stage not in rollout.acknowledged and rollout not in self.leased(stage)

    def leave(self, rollout, fate):
        self.live.remove(rollout)
        self.counts[fate] += 1
        for lease in self.leases:
            lease.rollouts = [each for each in lease.rollouts if each is not rollout]

    def drop(self, rollouts, fate, spent=()):
        for group in self.groups(rollouts):
            group.fate, group.ended_at = fate, self.version
            for each in self.members(group):
                self.leave(each, "failed" if each in spent else fate)

    def settle(self):
        for lease in list(self.leases):
            others = [each for each in self.leases if each.step is lease.step]
            if not lease.step.get("begun") and not any(each.is_held for each in others):
                self.leases.remove(lease)
        for group in self.groups(self.live) if self.max_staleness is not None else ():
            members = self.members(group)
            oldest = min(each.values["policy_version"] for each in members)
            may_be_served = any(self.is_free(each, s) for each in members for s in self.stages)
            if may_be_served and oldest < self.version - self.max_staleness:
                self.drop(members, "stale")

    def ready(self, stage, keys, whole_groups):
        def is_ready(rollout):
            return self.is_free(rollout, stage) and set(keys) <= set(rollout.values)

        if not whole_groups:
            return [[each] for each in self.live if is_ready(each)]
        groups = filter(self.is_complete, self.groups(self.live))
        due = ([each for each in self.members(g) if stage not in each.acknowledged] for g in groups)
        return [unit for unit in due if unit and all(map(is_ready, unit))]

    def is_on_last_try(self, rollouts, stage):
        last = (self.max_tries or 1) - 1
        return last and any(each.tries[stage] >= last for each in rollouts)

    def choose(self, stage, keys, limits, ranks):
        """The most units that a step may have, or the error that `take` raises."""
        units, chosen = self.ready(stage, keys, limits["whole_groups"]), []
        for unit in units:
            rows = [each for part in (*chosen, unit) for each in part]
            is_alone = len(chosen) >= ranks and self.is_on_last_try(rows, stage)
            if is_alone or not (fits(unit, limits) and fits(rows, limits, ranks)):
                return chosen if len(chosen) >= ranks else ValueError
            chosen.append(unit)
        is_enough = len(units) >= ranks and sum(map(len, units)) >= ranks * limits["min_rows"]
        return units if is_enough else TimeoutError

    def acknowledge(self, lease, fills, dropped):
        lease.step["begun"] = True
        self.drop([each for each in lease.rollouts if each.values["group"] in dropped], "dropped")
        self.leases.remove(lease)
        for each in lease.rollouts:
            each.values |= fills.get(each.values["id"], {})
            each.acknowledged.add(lease.stage)
            if len(each.acknowledged) == len(self.stages):
                self.leave(each, "done")

    def hand_back(self, lease, failed):
        lease.is_held = False
        for each in lease.rollouts:
            each.tries[lease.stage] += failed
        if self.max_tries:
            spent = [each for each in lease.rollouts if each.tries[lease.stage] >= self.max_tries]
            self.drop(spent, "dropped", spent)

    def cancel(self, name):
        named = [each for each in self.live if each.values["group"] == name]
        chosen = [each for each in named if not self.is_complete(each.group)] or named
        self.drop(chosen, "cancelled")
        return len(chosen)


def tokens_in(rollouts):
    return sum(len(each.values["tokens"]) for each in rollouts)


def fits(rollouts, limits, ranks=1):
    sizes = {"max_rows": len(rollouts), "max_tokens": tokens_in(rollouts)}
    return all(not limits[name] or size <= ranks * limits[name] for name, size in sizes.items())


def names_of(rollouts):
    return [each.values["id"] for each in rollouts]


class Comparison:
    """Each call goes to both. The last stage has `ranks` consumers that step together."""

    capacities, shards = (12, 24, 90), 1

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.settings = {
            "capacity": pick.choice(self.capacities),
            "stages": STAGES[-1 - seed % 3 :],
            "group_size": pick.choice([1, 2, 3, 4]),
            "max_staleness": pick.choice([None, 0, 2, 2]),
            "max_tries": pick.choice([None, 1, 2, 3]),
        }
        self.ranks, self.ranks_want_groups = pick.choice([1, 1, 2, 3]), pick.random() < 0.5
        self.queue, self.model = self.new_queue(), Model(**self.settings)
        self.jobs, self.saved, self.made = [], None, 0

    def new_queue(self):
        return relive.RolloutQueue(**self.settings, fields=FIELDS)

    def id_of(self, number, group):
        return f"r{number}"

    def run(self):
        weights = {self.put: 8, self.take: 12, self.end_job: 12, self.cancel: 1}
        weights |= {self.bump: 1, self.save: 0.5, self.load: 0.5}
        for call in self.random.choices(list(weights), list(weights.values()), k=CALLS):
            call()
            self.model.settle()
            self.compare_stats()
        for job, _ in self.jobs:
            job.release()
        for name in 2 * [*self.model.latest]:  # the incomplete one, and then the others
            self.queue.cancel(name)
        assert len(self.queue) == 0
        assert self.queue.stats()["heap_bytes"] <= self.shards * A_FEW_LINES

    def compare_stats(self):
        stats, model = self.queue.stats(), self.model
        expected = {name: model.counts[name] for name in ("put", "duplicates", *FATES)}
        expected |= {"size": len(model.live), "policy_version": model.version}
        assert {name: stats[name] for name in expected} == expected
        short = [each.values["group"] for each in model.live if not model.is_complete(each.group)]
        assert self.queue.incomplete_groups() == Counter(short)
        assert stats["incomplete_groups"] == len(set(short))
        for name, stage in stats["stages"].items():
            assert stage["leased"] == len(model.leased(name))
            assert stage["acknowledged"] == sum(name in each.acknowledged for each in model.live)

    def put(self):
        pick, size, rows = self.random, self.settings["group_size"], []
        has_meta = pick.random() < 0.7
        for _ in range(pick.randint(1, 3)):
            name = f"g{pick.randrange(8)}"
            for _ in range(pick.choice([size, size, pick.randint(1, size)])):
                self.made += 1
                number = self.made if pick.random() < 0.9 else pick.randint(1, self.made)
                tokens = [self.made] * pick.choice([0, 1, 2, 5, 9, 14])
                rows.append({"id": self.id_of(number, name), "group": name, "tokens": tokens})
                if self.settings["max_staleness"] is not None:
                    rows[-1]["policy_version"] = self.model.version - (pick.random() < 0.1)
                if has_meta:
                    rows[-1]["meta"] = {"made": [self.made]}
        if pick.random() < 0.3:
            pick.shuffle(rows)
        given = [row | {"tokens": torch.tensor(row["tokens"], dtype=torch.int64)} for row in rows]
        if (expected := self.model.put(rows)) is None:
            with pytest.raises(TimeoutError, match="room"):
                self.queue.put(given, timeout=0)
        else:
            assert self.queue.put(given, timeout=0) == expected

    def take(self):
        pick, model, size = self.random, self.model, self.settings["group_size"]
        stage = pick.choice(model.stages)
        ranks = self.ranks if stage == "train" else 1
        keys = ["tokens", *(key for key in ("meta", "reward", "why") if pick.random() < 0.15)]
        limits = {
            "whole_groups": self.ranks_want_groups if ranks > 1 else pick.random() < 0.5,
            "max_rows": pick.choice([None, 4, 4 + size, 9]),
            "min_rows": pick.choice([1, 1, 1, 4]),
            "max_tokens": pick.choice([None, None, 13, 30, 60]),
        }

        def take(rank):
            return self.queue.take(stage, keys, rank=rank, world_size=ranks, timeout=0, **limits)

        if waiting := [each for each in model.leases if each.stage == stage and not each.is_held]:
            rank = pick.choice(waiting).rank
            own = sorted(
                (each for each in waiting if each.rank == rank), key=lambda each: not each.rollouts
            )
            self.take_again(own[0], keys, limits, take)
        elif isinstance(units := model.choose(stage, keys, limits, ranks), type):
            with pytest.raises(units):
                take(pick.randrange(ranks))
            ready = model.ready(stage, keys, limits["whole_groups"])
            assert self.queue.stats()["stages"][stage]["ready"] == sum(map(len, ready))
        else:
            jobs = {rank: take(rank) for rank in pick.sample(range(ranks), ranks)}
            self.compare_step(stage, jobs, units, keys, limits)

    def compare_step(self, stage, jobs, units, keys, limits):
        """Any way to deal the oldest units will do, if it is balanced and within the limits."""
        step, dealt, loads = {}, [], []
        for rank, job in jobs.items():
            share = [unit for unit in units if unit[0].values["id"] in ids_of(job)]
            lease = Lease(stage, [each for unit in share for each in unit], rank, step)
            assert share and fits(lease.rollouts, limits)
            self.model.leases.append(lease)
            self.compare_batch(job, lease, keys)
            dealt += map(units.index, share)
            loads.append(tokens_in(lease.rollouts))
        is_limited = len(jobs) > 1 and (limits["max_rows"] or limits["max_tokens"])
        assert sorted(dealt) == list(range(len(dealt) if is_limited else len(units)))
        assert limits["max_rows"] or max(loads) - min(loads) <= max(map(tokens_in, units))

    def take_again(self, lease, keys, limits, take):
        model, share, lease.rollouts = self.model, lease.rollouts, []
        model.settle()
        share = [each for each in share if each in model.live]
        count = len(model.groups(share) if limits["whole_groups"] else share)
        suits = fits(share, limits) and all(set(keys) <= set(each.values) for each in share)
        if not (share and suits) or (count > 1 and model.is_on_last_try(share, lease.stage)):
            if isinstance(units := model.choose(lease.stage, keys, limits, 1), type):
                with pytest.raises(units):
                    take(lease.rank)
                return
            share = [each for unit in units for each in unit]
        lease.rollouts, lease.is_held = share, True
        self.compare_batch(take(lease.rank), lease, keys)

    def compare_batch(self, job, lease, keys):
        assert ids_of(job) == names_of(lease.rollouts)
        assert set(job.batch.keys()) == {"id", "group", *keys}
        for key in ("group", *keys):
            column = job.batch[key]
            rows = column.unbind() if isinstance(column, torch.Tensor) else column
            found = [row.tolist() if isinstance(row, torch.Tensor) else row for row in rows]
            assert found == [each.values[key] for each in lease.rollouts]
        self.jobs.append((job, lease))

    def end_job(self):
        if not self.jobs:
            return
        pick, model = self.random, self.model
        job, lease = self.jobs.pop(pick.randrange(len(self.jobs)))
        key, fills, dropped = FILLS[lease.stage], {}, []
        if pick.random() < 0.9:
            values = [pick.randrange(99) for _ in ids_of(job)]
            values = ["because " * value for value in values] if key == "why" else values
            job.fill({key: values})
            fills = {name: {key: value} for name, value in zip(ids_of(job), values, strict=True)}
        if pick.random() < 0.15:
            job.drop(*(dropped := [pick.choice(list(job.batch["group"]))]))
        if lease not in model.leases:
            with pytest.raises(relive.LeaseLost):
                job.acknowledge()
        elif pick.random() < 0.65:
            job.acknowledge()
            model.acknowledge(lease, fills, dropped)
        else:
            job.release(failed=(failed := pick.random() < 0.8))
            model.hand_back(lease, failed)

    def cancel(self):
        name = f"g{self.random.randrange(8)}"
        assert self.queue.cancel(name) == self.model.cancel(name)

    def bump(self):
        self.queue.policy_version = self.model.version = self.model.version + 1

    def save(self):
        self.saved = self.queue.state_dict(), copy.deepcopy(self.model)

    def load(self):
        if self.saved is None or self.random.random() < 0.5:
            self.save()
        if self.random.random() < 0.3:
            self.queue, self.jobs = self.new_queue(), []
        self.queue.load_state_dict(self.saved[0])
        self.model = copy.deepcopy(self.saved[1])
        self.model.leases = []


@pytest.mark.parametrize("seed", range(RUNS))
def test_the_queue_does_what_the_model_does(seed):
    Comparison(seed).run()
