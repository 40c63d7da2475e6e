"""A grouped, staleness-bounded rollout queue, for a group-relative policy gradient.

An actor process answers prompts with whatever weights it last saw. Each record is one prompt's
whole group of answers, so the learner gets complete groups, none more than `--max-staleness`
updates old. The task is a toy: the right answer to prompt p is p + 1.

    python examples/rollout_queue.py
"""

import argparse

import torch
from tensordict import TensorDict

from relive import LazyTensorStorage, StalenessAwareSampler, TensorDictReplayBuffer

PROMPTS, GROUP_SIZE, GROUPS_PER_BATCH = 8, 6, 16


def roll_out(logits, version):
    prompts = torch.randint(PROMPTS, (GROUPS_PER_BATCH,))
    log_probs = logits[prompts].log_softmax(-1)
    answers = log_probs.exp().multinomial(GROUP_SIZE, replacement=True)
    groups = {
        "query": prompts,
        "answers": answers,
        "log_probs": log_probs.gather(1, answers),
        "rewards": (answers == (prompts[:, None] + 1) % PROMPTS).float(),
        "policy_version": torch.full_like(prompts, version),
    }
    return TensorDict(groups, [GROUPS_PER_BATCH])


def act(queue, logits, stop):
    torch.set_num_threads(1)
    while not stop.wait(0.005):
        version = queue.sampler.consumer_version  # read first: the weights are at least this new
        queue.extend(roll_out(logits.clone(), version))


def learn(logits, batch):
    weights = logits.clone().requires_grad_()
    log_probs = weights[batch["query"]].log_softmax(-1).gather(1, batch["answers"])
    ratios = (log_probs - batch["log_probs"]).exp()
    advantages = batch["rewards"] - batch["rewards"].mean(1, keepdim=True)
    objective = torch.minimum(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages)
    logits += 10 * torch.autograd.grad(objective.mean(), weights)[0]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", type=int, default=200)
    parser.add_argument("--max-staleness", type=int, default=2)
    options = parser.parse_args(arguments)

    queue = TensorDictReplayBuffer(
        storage=LazyTensorStorage(1024),
        sampler=StalenessAwareSampler(options.max_staleness),
        batch_size=GROUPS_PER_BATCH,
        shared=True,
    )
    logits = torch.zeros(PROMPTS, PROMPTS).share_memory_()
    context = torch.multiprocessing.get_context("spawn")
    stop = context.Event()
    actor = context.Process(target=act, args=(queue, logits, stop), daemon=True)
    actor.start()
    stalest = 0
    for _ in range(options.updates):
        batch = queue.sample(wait=True, timeout=120)  # waits whenever the actor falls behind
        stalest = max(stalest, int(batch["staleness"].max()))
        learn(logits, batch)
        queue.sampler.increment_consumer_version()
    stop.set()
    actor.join()
    accuracy = logits.softmax(-1).roll(-1, 1).diagonal().mean()
    print(f"accuracy {accuracy:.2f}, greatest staleness {stalest}")


if __name__ == "__main__":
    main()
