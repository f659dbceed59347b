import math
import random

from clusterman.planner.fit.ceilings import Ceilings


def test_the_first_position_is_the_one_that_a_plain_search_finds():
    rng = random.Random(0)
    for size in (1, 2, 3, 8, 33, 100):
        ceilings, plain = Ceilings(), [math.inf] * (size + 1)
        for _ in range(5 * size):
            position, start, amount = rng.randrange(size), rng.randrange(size + 1), rng.randrange(-2, 22)
            plain[position] = min(plain[position], rng.randrange(-2, 20))
            ceilings.lower(position, plain[position])
            assert ceilings.first(start, amount) == next(n for n in range(start, size + 1) if plain[n] >= amount)
