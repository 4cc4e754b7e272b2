"""Meta-World's experts on MT10 through Celery, the sandbox and the shield, beside native control.

The target is 92% with no shield rejection. Native control is Meta-World's own Cartesian control, of
the same experts on the same seeds, for 500 steps. Neither side renders.
"""

import tempfile
import warnings

from explore_cluster import run_episodes
from tests.support.following import MT10

SEEDS = list(range(20))


def natively_solved(task, seeds):
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS
    from metaworld.policies import ENV_POLICY_MAP

    solved = 0
    for seed in seeds:
        world, expert = ALL_V3_ENVIRONMENTS[task](), ENV_POLICY_MAP[task]()
        world._set_task_called = world.seeded_rand_vec = True
        world._freeze_rand_vec = world._partially_observable = False
        del world.sawyer_observation_space  # It was cached with the goal hidden.
        world.seed(seed)
        observation, _ = world.reset()
        for _ in range(world.max_path_length):
            observation, _, _, _, facts = world.step(expert.get_action(observation))
            if facts["success"]:
                solved += 1
                break
    return solved


def compare(tasks, seeds):
    warnings.filterwarnings("ignore", module="metaworld.policies")
    experiment = {
        "tasks": tasks,
        "seeds": seeds,
        "robot": {"options": {"cameras": []}},
        "script": {"replies": ["<python>run_policy('expert')</python>"]},
    }
    with tempfile.TemporaryDirectory() as folder:
        result = run_episodes(experiment, f"{folder}/run", local_slots=2)
    assert result.status == "passed", result.error
    print(f"{'task':30}joint control  rejections  native")
    native = 0
    for task, rate in result.by_task.items():
        native += (solved := natively_solved(task, seeds))
        print(f"{task:30}{rate.successes:10}/{rate.scored}{rate.shield_rejections:12}{solved:8}")
    print(f"joint control: {result.overall.successes} of {result.overall.scored}; native: {native}")


def main():
    compare(MT10, SEEDS)
