import pytest

from shapecontracts.static.libraries.gymnasium import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_a_task(task, knows):
    setup = f"""
        import gymnasium as gym, numpy as np
        env = gym.wrappers.RecordEpisodeStatistics(gym.make("{task}"))
        envs = gym.vector.SyncVectorEnv([lambda: gym.make("{task}")] * 3)
        first, firsts = env.reset(seed=0)[0], envs.reset()[0]
        _, rewards, ended, _, _ = envs.step(np.array([envs.single_action_space.sample() for _ in range(3)]))
        actions = env.action_space.n if isinstance(env.action_space, gym.spaces.Discrete) else 1
        layer = nn.Linear(np.array(envs.single_observation_space.shape).prod(), actions)
    """
    knows(setup, ["first", "firsts", "rewards", "ended", "env.action_space.sample()", "layer.weight"])
