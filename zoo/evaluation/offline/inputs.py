"""Selects the episodes of a dataset for an estimate, and checks that the policy fits them."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo.datasets.arrays import DatasetArrays
from zoo.datasets.dataset import OfflineDataset
from zoo.errors import InputError
from zoo.evaluation.adapters import PolicyLike
from zoo.evaluation.offline.censoring import mark_censored
from zoo.evaluation.offline.steps import count_columns
from zoo.policy.base import Policy

MAX_OBSERVATION_SIZE = 500
MAX_LOGGED_STEPS = 500_000  # a model is built from a random sample of a larger dataset
MIN_SAMPLED_EPISODES = 100  # that sample has at least this many episodes, however long they are
REFERENCE_OBSERVATION_SIZE = 20  # a step with a larger observation counts as several


class _IntegerSpace(spaces.Discrete[np.int64]):
    """The actions of a function. One that the dataset lacks is uncovered, and not an error."""

    def __init__(self, center: int) -> None:
        super().__init__(2**31, start=min(max(center - 2**30, -(2**63)), 2**63 - 1 - 2**31))

    def __repr__(self) -> str:
        return "the integers, as the dataset's actions are"


def get_step_budget(reference_budget: int, dataset: DatasetArrays) -> int:
    """Scale a number of steps of `REFERENCE_OBSERVATION_SIZE` to the observations of `dataset`."""
    size = max(count_columns(dataset.observation_space), REFERENCE_OBSERVATION_SIZE)
    return reference_budget * REFERENCE_OBSERVATION_SIZE // size


def select_episodes(
    policy: PolicyLike, source: OfflineDataset, unseen: bool, rng: np.random.Generator
) -> tuple[DatasetArrays, list[str]]:
    """Return the episodes to estimate from, in random order, and notes that describe them."""
    dataset = source.log
    training = getattr(policy, "origin", {}).get("trained_on", {})
    is_training_dataset = training.get("digest") == dataset.digest
    if is_training_dataset and unseen:
        raise InputError(f"the policy was trained on {source.name}, so that dataset is not unseen")
    episodes = np.arange(dataset.episodes)
    qualifier = ""
    if training and not unseen:
        episodes = np.flatnonzero(dataset.select_held_out(training["held_out"], training["seed"]))
        qualifier = ", which training held out"
        if not (
            is_training_dataset
            or ("samples" in training and dataset.contains_episodes(training["samples"]))
        ):
            raise InputError(
                f"{source.name} is neither the policy's training dataset nor an extension of it, "
                "so it is unknown which episodes training saw. If it saw none, pass --unseen; if "
                "this is an edited or rounded copy, estimate from the original"
            )
    episodes = rng.permutation(episodes)
    step_budget = get_step_budget(MAX_LOGGED_STEPS, dataset)
    is_within_budget = dataset.lengths[episodes].cumsum() <= step_budget
    sample = episodes[: max(int(is_within_budget.sum()), MIN_SAMPLED_EPISODES)]
    notes = [f"The estimate uses {len(sample):,} of the {dataset.episodes:,} episodes{qualifier}."]
    if len(sample) < len(episodes):
        notes.append(f"They were drawn at random, up to the limit of {step_budget:,} steps.")
    if censored_count := np.count_nonzero(mark_censored(dataset)):
        notes.append(
            f"{censored_count:,} logged episodes were cut off early, so the logging policy's "
            "figures leave out whatever came later."
        )
    return dataset.select(sample), notes


def get_policy_spaces(policy: PolicyLike, source: OfflineDataset) -> tuple[Space[Any], Space[Any]]:
    """Return the policy's observation and action spaces. It may have actions that `source` lacks.

    Raises:
        InputError: The spaces or the action masks of `source` do not fit the policy.
    """
    observation_size = count_columns(source.observation_space)
    if observation_size > MAX_OBSERVATION_SIZE:
        raise InputError(
            f"an estimate takes observations of up to {MAX_OBSERVATION_SIZE} numbers, and those of "
            f"{source.name} have {observation_size:,}"
        )
    logged_actions = default_actions = source.action_space
    if isinstance(logged_actions, spaces.Discrete):
        default_actions = _IntegerSpace(int(logged_actions.start))
    observation_space = getattr(policy, "observation_space", source.observation_space)
    action_space = getattr(policy, "action_space", default_actions)
    if count_columns(observation_space) != observation_size:
        raise InputError(
            f"the policy was trained for {observation_space}, but {source.name} has "
            f"{source.observation_space}"
        )
    has_same_type = isinstance(action_space, type(logged_actions))
    if not has_same_type or count_columns(action_space) != count_columns(logged_actions):
        raise InputError(
            f"the policy was trained for {action_space}, but {source.name} has {logged_actions}; "
            "log.actions, log.choices, log.low and log.high say how its actions are read"
        )
    masks = source.log.masks
    if isinstance(policy, Policy):
        masks_match = (
            not policy.needs_mask if masks is None else [masks.shape[1]] == policy.decode.counts
        )
        if not masks_match:
            raise InputError(
                f"the policy needs a mask for each action of {action_space}, which {source.name} "
                "does not have; log.masks names those columns"
            )
    return observation_space, action_space
