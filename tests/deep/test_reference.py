"""The tuned agent against the plain algorithm, written one step at a time with torch's own functions."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from tiny_runs import WALK, FixedSource, add_random_episode, create_noise, create_trainer, make_update
from torch.nn import functional

from deep.settings import SMALL_REVISION_1, WITHOUT_ADDITIONS, settings_for
from deep.tdmpc.operations import count_operations
from deep.tdmpc.planner import get_schedule, plan, predict_returns


def apply_linear(module, x):
    return x @ module.weight.t() + module.bias


def apply_mlp(network, *inputs):
    network, x = getattr(network, "network", network), torch.cat(inputs, -1)
    activation = functional.elu if any(isinstance(module, torch.nn.ELU) for module in network) else functional.relu
    if isinstance(network[1], torch.nn.LayerNorm):
        first, norm, _, second, _, third = network
        hidden = functional.layer_norm(apply_linear(first, x), norm.weight.shape, norm.weight, norm.bias)
        hidden = hidden.tanh() if activation is functional.elu else hidden.relu()
        return apply_linear(third, activation(apply_linear(second, hidden)))
    for i, module in enumerate(network[::2]):
        x = apply_linear(module, activation(x) if i else x)
    return x


def compute_latents(settings, network, *inputs):
    z = apply_mlp(network, *inputs)
    centred = z - z.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() if settings.latent_norm else z


def compute_q_values(twin, z, a):
    return [apply_mlp(q, z, a)[..., 0] for q in (twin.one, twin.two)]


def compute_greedy_value(model, twin, z, taken="lower"):
    one, two = compute_q_values(twin, z, apply_mlp(model.policy, z).tanh())
    return torch.minimum(one, two) if taken == "lower" else (one + two) / 2


@pytest.fixture(
    params=[{"policy_steps": 2}, SMALL_REVISION_1 | {"policy_steps": 2}, WITHOUT_ADDITIONS | {"policy_steps": 0}],
    ids=["small", "small, revision 1", "TD-MPC"],
)
def trainer(request):
    plain = {"policy_noise": 0.0, "target_every": 1, "gradient_clip": 0.5, "average_rate": 1.0}
    plain |= {"consistency_weight": 2.0, "last_floor": 0.05}
    overrides = plain | request.param | {"width": 128}
    trainer = create_trainer("cartpole-swingup", 1000, options={"accelerate": False}, **overrides)
    add_random_episode(trainer)
    trainer.runs[0].replay.update_priorities(torch.arange(125), create_noise()(125).abs() * (torch.arange(125) < 120))
    generator = torch.Generator().manual_seed(0)
    for parameter in trainer.agent.model.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return trainer


def test_an_update_equals_the_plain_one(trainer):
    s, model, windows = (
        trainer.settings,
        deepcopy(trainer.agent.model),
        trainer.runs[0].replay.sample(32, 3, create_noise(1)),
    )
    o, a, r = windows.observations[:, :, 0], windows.actions, windows.rewards
    inputs = 4 * (o / 4).asinh() if s.compress_beyond else o
    zs, loss, priority = [compute_latents(s, model.encoder, inputs[0])], 0, 0

    @torch.no_grad()
    def compute_value_target(i):
        value = compute_greedy_value(
            model, model.target_q, compute_latents(s, model.encoder, inputs[i + 1]), s.twin_value
        )
        return r[i] + s.discount * (
            value if i == 2 else (1 - s.td_lambda) * value + s.td_lambda * compute_value_target(i + 1)
        )

    def compute_policy_loss(z):
        penalty = s.action_penalty * apply_mlp(model.policy, z).square().mean()
        return penalty - compute_greedy_value(model, model.q, z, s.twin_value).mean()

    for i in range(3):
        target = compute_value_target(i)
        qs = compute_q_values(model.q, zs[i], a[i])
        zs.append(compute_latents(s, model.dynamics, zs[i], a[i]))
        step = 0.5 * (apply_mlp(model.reward, zs[i], a[i])[:, 0] - r[i]) ** 2 + 0.1 * sum((q - target) ** 2 for q in qs)
        loss += 0.5**i * (
            step + 2 * (zs[i + 1] - compute_latents(s, model.target_encoder, inputs[i + 1])).square().mean(1)
        )
        priority += 0.5**i * sum((q - target).abs() for q in qs)
    loss += sum(0.25 * 0.5**i * (apply_mlp(model.decoder, z) - o[i]).square().mean(1) for i, z in enumerate(zs))

    def descend(loss, parameters):
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.grad = gradient
        norm = torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        torch.optim.Adam(parameters, s.learning_rate).step()
        return norm

    trained = [p for name, p in model.named_parameters() if not name.startswith(("policy", "target"))]
    norm = descend((loss * windows.weights).mean() / 3, trained)
    improved = zs[: s.policy_steps or 4]
    descend(sum(0.5**i * compute_policy_loss(z.detach()) for i, z in enumerate(improved)), [*model.policy.parameters()])
    for target, live in ((model.target_encoder, model.encoder), (model.target_q, model.q)):
        for slow, fast in zip(target.parameters(), live.parameters(), strict=True):
            slow.data += s.target_rate * (fast.data - slow.data)

    metrics = make_update(trainer, source := FixedSource(windows))
    torch.testing.assert_close(metrics["gradient_norm"][0], norm)
    torch.testing.assert_close(source.priorities, priority)
    for (name, actual), plain in zip(trainer.agent.model.named_parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, plain.grad, atol=1e-6, rtol=1e-3, msg=name)
        torch.testing.assert_close(actual, plain, atol=1e-4, rtol=0, msg=name)


@torch.no_grad()
def test_a_plan_equals_the_plain_one(trainer):
    s, model = replace(trainer.settings, policy_share=0.0), trainer.agent.model
    start, last_mean = torch.linspace(-1, 1, 8)[None], torch.tensor([0.9, 0.4, -0.3]).view(3, 1, 1)
    generator, mean, deviation = torch.Generator().manual_seed(3), torch.tensor([[[0.4]], [[-0.3]], [[0.0]]]), 1.0
    for _ in range(s.iterations):
        actions = (mean + deviation * torch.randn(3, 24, 1, generator=generator)).clamp(-1, 1)
        torch.randn(24, 1, generator=generator)  # the policy's noise, here of size 0
        z, total = start.expand(24, -1), 0
        for i in range(3):
            total += s.discount**i * apply_mlp(model.reward, z, actions[i])[:, 0]
            z = compute_latents(s, model.dynamics, z, actions[i])
        best = (total + s.discount**3 * compute_greedy_value(model, model.q, z)).topk(4)
        weights = torch.exp(0.5 * (best.values - best.values.max()))[:, None]
        elites, weights = actions[:, best.indices], weights / weights.sum()
        fitted = (weights * elites).sum(1, keepdim=True)
        deviation = (weights * (elites - fitted) ** 2).sum(1, keepdim=True).sqrt().clamp(0.2, 1)
        mean = 0.1 * mean + 0.9 * fitted
    drawn, averaged = (
        plan(model, start, last_mean, torch.tensor(0.2), False, replace(s, mean_action=is_mean), create_noise(3))
        for is_mean in (False, True)
    )
    torch.testing.assert_close(drawn.mean, mean)
    assert (elites[0] - drawn.action).abs().min() < 1e-5
    torch.testing.assert_close(averaged.action, mean[0])


@torch.no_grad()
def test_the_policys_own_sequences_compete_with_the_sampled_ones(trainer):
    """One sample far from the policy's sequence, under a reward for being near it: the policy's must win."""
    s, model = replace(trainer.settings, plan_samples=1, elites=1, policy_share=1.0, iterations=1), trainer.agent.model
    z, sequence = torch.linspace(-1, 1, 8)[None], []
    for _ in range(3):
        sequence.append(apply_mlp(model.policy, z).tanh())
        z = compute_latents(s, model.dynamics, z, sequence[-1])
    sequence = torch.stack(sequence)
    assert sequence.abs().min() > 0.01
    model.reward.forward = lambda joined: -1e4 * (joined[..., -1:] - sequence[:, None]).square()
    s = replace(s, mean_action=False)
    actual = plan(model, torch.linspace(-1, 1, 8)[None], 0 * sequence, torch.tensor(0.0), False, s, create_noise())
    torch.testing.assert_close(actual.action, sequence[0])
    torch.testing.assert_close(actual.mean, 0.9 * sequence)


@torch.no_grad()
def test_exploration_adds_noise_of_the_planners_deviation(trainer):
    s, model = replace(trainer.settings, elites=1, initial_deviation=0.1, first_floor=0.1), trainer.agent.model
    z, mean = torch.zeros(400, 8), torch.zeros(1, 400, 1)
    calm = plan(model, z, mean, torch.tensor(0.1), False, replace(s, mean_action=False), create_noise()).action
    noisy = plan(model, z, mean, torch.tensor(0.1), True, s, create_noise()).action
    assert (noisy - calm)[calm.abs() < 0.7].std() == pytest.approx(0.1, rel=0.15)


@torch.no_grad()
def test_the_planner_collects_no_reward_beyond_an_end():
    agent = create_trainer(WALK, 100, "cost", discount=1.0).agent
    model, settings = agent.model, agent.settings
    model.reward[-1].bias.fill_(1)
    for q in (model.q.one, model.q.two):
        q[-1].bias.fill_(80)
    model.heads["end"][-1].weight.zero_()
    for logit, expected in ((50, 1), (-50, 83), (0, 1 + 1 / 2 + 1 / 4 + 80 / 8)):
        model.heads["end"][-1].bias.fill_(logit)
        total = predict_returns(model, torch.zeros(1, 1, 8), torch.zeros(3, 1, 1, 1), settings, create_noise())
        assert total.item() == pytest.approx(expected)


@pytest.mark.parametrize(("penalty", "stuck"), [(0.0, True), (0.01, False)])
def test_the_penalty_frees_a_policy_that_sticks_at_a_bound(penalty, stuck):
    trainer = create_trainer("cartpole-swingup", 1000, "cost", action_penalty=penalty, average_rate=1.0)
    episode, model = add_random_episode(trainer), trainer.agent.model
    model.policy[-1].bias.data.fill_(20)
    for _ in range(200):
        make_update(trainer)
    unbounded = model.policy(model.encode(torch.from_numpy(episode.observations)))
    assert (unbounded.abs().median() > 5) == stuck


def test_the_paper_profile_has_the_papers_schedules_and_operations():
    paper = settings_for("cheetah-run", "paper")
    assert [get_schedule(paper, decisions) for decisions in (0, 12_500, 10**6)] == [
        (1, 0.5),
        (3, pytest.approx(0.275)),
        (5, pytest.approx(0.05)),
    ]
    counts = count_operations(paper, 17, 6)
    assert (counts.plan, counts.update) == pytest.approx((25.4e9, 35.3e9), rel=0.01)
    assert WITHOUT_ADDITIONS.items() <= vars(paper).items()
    dog, pixels = settings_for("dog-run", "paper"), settings_for("cheetah-run", "paper", obs="pixels")
    assert (dog.latent, dog.batch, dog.action_repeat, paper.discount, paper.target_rate) == (100, 2048, 2, 0.99, 0.01)
    assert (pixels.image_size, pixels.channels, pixels.shift, pixels.recon_weight) == (84, 32, 4, 0.275)
