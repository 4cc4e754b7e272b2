"""Cheap problems for measuring selection, and the rules by which a stand-in model edits.

A program is a list of whole numbers. Each problem gives it a score and two features, `x` and `y`.
This file needs only the standard library, as OpenEvolve's side of a benchmark imports it too.
"""

import json
import math
import random
import re

_SIZE, _HIGHEST = 12, 20
SEED_PROGRAM = f"# EVOLVE-BLOCK-START\nGENES = {[4] * _SIZE}\n# EVOLVE-BLOCK-END\n"
_GENES = re.compile(r"^GENES = (\[.*\])$", re.MULTILINE)


def edit(prompt, chance):
    """A reply that moves a few numbers of the last program in the prompt. It reads nothing else."""
    *_, found = _GENES.finditer(prompt)
    genes = json.loads(found[1])
    for place in chance.sample(range(_SIZE), chance.choice([1, 1, 2, 3, 4])):
        genes[place] = max(0, min(_HIGHEST, genes[place] + chance.choice([-4, -2, -1, 1, 2, 4])))
    return f"Move some.\n\n<<<<<<< SEARCH\n{found[0]}\n=======\nGENES = {genes}\n>>>>>>> REPLACE\n"


def measure(problem, program):
    genes = json.loads(_GENES.search(program)[1])
    score, x, y = PROBLEMS[problem](genes)
    return {"combined_score": float(score), "x": float(x), "y": float(y)}


def _halves(genes):
    return sum(genes[::2]), sum(genes[1::2])


def slope(genes):
    """One hill."""
    target = [(7 * place + 3) % _HIGHEST for place in range(_SIZE)]
    return 1 - math.dist(genes, target) / 40, *_halves(genes)


def rugged(genes):
    """Many small hills: each pair of neighbours has a random worth."""
    pairs = enumerate(zip(genes, [*genes[1:], genes[0]], strict=True))
    worths = [random.Random(f"{place} {a // 2} {b // 2}").random() for place, (a, b) in pairs]
    return sum(worths) / _SIZE, *_halves(genes)


def trap(genes):
    """Deceptive: the seed is on a low hill, and the high one lies the other way, past a valley."""
    at = _halves(genes)
    return max(0.5 - math.dist(at, (21, 21)) / 60, 1 - math.dist(at, (45, 45)) / 30), *at


def maze(genes):
    """Deceptive: the numbers are moves towards a goal, from a cup that opens away from it."""
    x = y = 0
    for across, up in zip(genes[::2], genes[1::2], strict=True):
        for dx, dy, steps in ((1, 0, across - 4), (0, 1, up - 4)):
            for _ in range(abs(steps)):
                to = (x + dx, y + dy) if steps > 0 else (x - dx, y - dy)
                wall = (to[1] == 3 and abs(to[0]) <= 4) or (abs(to[0]) == 4 and 0 <= to[1] <= 3)
                x, y = (x, y) if wall else to
    return 1 - math.dist((x, y), (0, 14)) / 20, x, y


PROBLEMS = {each.__name__: each for each in (slope, rugged, trap, maze)}
