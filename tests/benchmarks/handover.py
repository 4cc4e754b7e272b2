"""The shipped program that passes ALOHA's cube, on 20 seeds, through the sandbox and the shield.

The target is 16. At the end the cube must touch the left hand's fingers and nothing else.
"""

import tempfile
from pathlib import Path

from explore_workers.robot.control import Control
from tests.support.handover import HANDOVER, is_handed_over
from tests.support.limiter import limiter_in
from tests.support.playing import Stage

SEEDS = range(20)


def main():
    succeeded = held = rejections = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Control.simulator("aloha", {"cameras": []}) as aloha,
    ):
        stage = Stage(aloha, limiter_in(Path(folder)))
        for seed in SEEDS:
            summary = stage.play(HANDOVER, task="transfer-cube", seed=seed).summary
            succeeded, held = succeeded + summary.success, held + is_handed_over(aloha.scene())
            rejections += summary.shield_rejections
    print(f"of {len(SEEDS)}: {succeeded} succeeded, {held} ended in the left hand alone")
    print(f"shield rejections: {rejections}")
