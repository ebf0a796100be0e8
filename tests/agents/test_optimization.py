import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from zoo.internals.learning import Adam


def test_adam_matches_torch_and_supports_hooks_and_the_profiler():
    actual, expected = (torch.nn.Parameter(torch.arange(3.0)) for _ in range(2))
    adam = Adam([actual], 0.1, 1e-5)
    reference = torch.optim.Adam([expected], 0.1, eps=1e-5)
    calls = []

    def step_and_compare():
        for weights, optimizer in (actual, adam), (expected, reference):
            weights.grad = weights.detach().cos()
            optimizer.step()
        torch.testing.assert_close(actual, expected)

    step_and_compare()
    for register in (
        adam.register_step_pre_hook,
        adam.register_step_post_hook,
        register_optimizer_step_post_hook,
    ):
        with register(lambda optimizer, *_: calls.append(optimizer)):
            step_and_compare()
    assert calls.count(adam) == 3
    with torch.autograd.profiler.profile() as profile:
        adam.step()
    assert "Optimizer.step#Adam.step" in {event.name for event in profile.function_events}
